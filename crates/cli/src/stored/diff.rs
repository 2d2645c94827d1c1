//! `fumehood diff`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use fumehood_policy::{printable, printable_json};
use fumehood_runtime::stored::{self, Change, ChangeKind, Commit, Diff, Stored};
use rustix::fs::FileType;

use super::pager;
use crate::print;
use crate::say;

const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";
const HAS_ESCAPES: &str =
    "# Carriage returns or other unprintable bytes are spelt out in this patch.";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fumehood diff fix\n  fumehood diff fix --stat src")]
pub struct Args {
    name: String,
    /// Only these, even if they are ignored
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print a line for each change
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// Print one object
    #[arg(long)]
    json: bool,
}

pub fn diff(args: &Args) -> ExitCode {
    say::outcome(1, |warnings| {
        let diff = stored::diff(&Stored::open(&args.name)?, &args.paths)?;
        warnings.clone_from(&diff.warnings);
        if args.json {
            print::out(
                printable_json(&serde_json::to_string(&diff).map_err(io::Error::from)?) + "\n",
            );
        } else {
            let is_coloured = io::stdout().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
            let mut page = Page {
                text: String::new(),
                is_coloured,
            };
            page.all(&diff, args.stat);
            pager::show(&page.text);
        }
        Ok(ExitCode::SUCCESS)
    })
}

struct Page {
    text: String,
    is_coloured: bool,
}

impl Page {
    fn line(&mut self, colour: &str, line: &str) {
        self.text += &match self.is_coloured && !colour.is_empty() {
            true => format!("\x1b[{colour}m{line}\x1b[m\n"),
            false => format!("{line}\n"),
        };
    }

    fn all(&mut self, diff: &Diff, is_brief: bool) {
        let (risky, others): (Vec<_>, Vec<_>) = diff
            .changes
            .iter()
            .partition(|it| it.runs_on_host.is_some());
        let has_both = !risky.is_empty();
        for (title, changes) in [
            ("Would run on the host:", risky),
            ("Other changes:", others),
        ] {
            if has_both && !changes.is_empty() {
                self.line(BOLD, &format!("# {title}"));
            }
            self.changes(changes, is_brief);
        }
        if !diff.commits.is_empty() {
            self.line(BOLD, "# New commits:");
            diff.commits
                .iter()
                .for_each(|commit| self.commit(commit, is_brief));
        }
        if !diff.only_committed.is_empty() {
            self.line(BOLD, "# Committed, and not shown above:");
            self.changes(&diff.only_committed, is_brief);
        }
        if is_brief && !diff.changes.is_empty() {
            let sum = |of: fn(&Change) -> usize| diff.changes.iter().map(of).sum::<usize>();
            let (changes, added, removed) = (
                say::count(diff.changes.len(), "change"),
                sum(|it| it.insertions),
                sum(|it| it.deletions),
            );
            self.line("", &format!("# {changes}, +{added} -{removed}"));
        }
        if diff.ignored_files > 0 {
            let (files, size) = (
                say::count(diff.ignored_files, "ignored file"),
                say::size(diff.ignored_bytes),
            );
            self.line(
                "",
                &format!("# Not shown: {files}, {size}. Name a path to see it."),
            );
        }
    }

    fn changes<'a>(&mut self, changes: impl IntoIterator<Item = &'a Change>, is_brief: bool) {
        let show = if is_brief { Self::brief } else { Self::patch };
        changes.into_iter().for_each(|change| show(self, change));
    }

    fn brief(&mut self, change: &Change) {
        let (letter, colour) = match change.kind {
            ChangeKind::Added => ('A', GREEN),
            ChangeKind::Deleted => ('D', RED),
            ChangeKind::Renamed => ('R', CYAN),
            _ => ('M', ""),
        };
        let from = change
            .from
            .as_deref()
            .map(|it| say::path(it) + " -> ")
            .unwrap_or_default();
        let lines = match change.is_binary {
            true => "binary".into(),
            false => format!("+{} -{}", change.insertions, change.deletions),
        };
        let modes = change
            .old_mode
            .zip(change.new_mode)
            .filter(|(old, new)| old != new);
        let modes = modes.map(|(old, new)| format!("mode {old:o} -> {new:o}"));
        let notes = String::from_iter(
            modes
                .into_iter()
                .chain(notes(change))
                .map(|it| format!("  ({it})")),
        );
        self.line(
            colour,
            &format!("{letter} {from}{}  {lines}{notes}", say::path(&change.path)),
        );
    }

    fn patch(&mut self, change: &Change) {
        let (old, new) = (
            say::path(change.from.as_ref().unwrap_or(&change.path)),
            say::path(&change.path),
        );
        notes(change).for_each(|note| self.line(YELLOW, &format!("# {new}: {note}")));
        let modes = [change.old_mode, change.new_mode];
        // Git would take its patch for that of an empty file.
        if (modes.iter().flatten()).all(|mode| FileType::from_raw_mode(*mode).is_dir()) {
            let what = match modes {
                [Some(before), Some(after)] => format!("folder, mode {before:o} -> {after:o}"),
                [None, _] => "new folder".into(),
                _ => "deleted folder".into(),
            };
            return self.line(BOLD, &format!("# {new}: {what}"));
        }
        let mut heads = vec![format!("diff --git a/{old} b/{new}")];
        match (change.old_mode, change.new_mode) {
            (None, Some(mode)) => heads.push(format!("new file mode {mode:06o}")),
            (Some(mode), None) => heads.push(format!("deleted file mode {mode:06o}")),
            (Some(before), Some(after)) if before != after => {
                heads.push(format!("old mode {before:06o}\nnew mode {after:06o}"))
            }
            _ => {}
        }
        heads.extend(
            change
                .from
                .as_ref()
                .map(|_| format!("rename from {old}\nrename to {new}")),
        );
        let old = change
            .old_mode
            .map_or("/dev/null".into(), |_| format!("a/{old}"));
        let new = change
            .new_mode
            .map_or("/dev/null".into(), |_| format!("b/{new}"));
        if change.is_binary {
            heads.push(format!("Binary files {old} and {new} differ"));
        } else if !change.patch.is_empty() {
            heads.push(format!("--- {old}\n+++ {new}"));
            // In this place it also makes git refuse the patch, and not write the escapes into the file.
            let is_named_as_it_is = change.path.to_str() == Some(&say::path(&change.path));
            heads.extend((change.has_escapes || !is_named_as_it_is).then(|| HAS_ESCAPES.into()));
        }
        heads
            .iter()
            .flat_map(|it| it.lines())
            .for_each(|line| self.line(BOLD, line));
        for line in change.patch.lines() {
            let colours = [('+', GREEN), ('-', RED), ('@', CYAN)];
            self.line(
                colours
                    .iter()
                    .find(|(it, _)| line.starts_with(*it))
                    .map_or("", |it| it.1),
                line,
            );
        }
    }

    fn commit(&mut self, commit: &Commit, is_brief: bool) {
        let (id, paths) = (
            commit.id.get(..12).unwrap_or_default(),
            say::count(commit.paths.len(), "path"),
        );
        self.line(
            YELLOW,
            &format!("# {id} {}  ({paths})", printable(&commit.subject)),
        );
        for path in &commit.paths {
            if commit.withheld.contains(path) {
                self.line(RED, &format!("#     {}  (withheld)", printable(path)));
            } else if !is_brief {
                self.line("", &format!("#     {}", printable(path)));
            }
        }
    }
}

fn notes(change: &Change) -> impl Iterator<Item = String> + use<> {
    let withheld = change
        .withheld
        .as_deref()
        .map(|why| format!("withheld: {}", printable(why)));
    let conflict = change
        .is_conflict
        .then(|| "conflict: you have changed it too".into());
    withheld
        .or(change.runs_on_host.as_deref().map(printable))
        .into_iter()
        .chain(conflict)
}
