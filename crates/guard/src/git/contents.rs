//! Judges the contents of a file that git obeys, and puts those very bytes in place.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use rustix::fs::Stat;
use rustix::io::Result;

use super::{config, index, lifetime, pointer, store};
use crate::event::Operation;
use crate::judge::{Judge, Verdict};
use crate::replace::replace;
use crate::resolve::Entry;
use fumehood_plan::rules::git::config::parse_strictly;
use fumehood_plan::rules::git::layout::{Format, Place, Slot};
use fumehood_plan::rules::git::{
    MAX_INDEX_BYTES, MAX_POINTER_BYTES, MAX_SETTINGS_BYTES, read_file,
};

/// Any other name is that of a program.
const STRATEGIES: &[&str] = &[
    "",
    "octopus",
    "ort",
    "ours",
    "recursive",
    "resolve",
    "subtree",
];
const REBASE_STEPS: &[&str] = &[
    "b", "break", "d", "drop", "e", "edit", "f", "fixup", "l", "label", "m", "merge", "noop", "p",
    "pick", "r", "reset", "revert", "reword", "s", "squash", "t",
];
const APPLY_OPTIONS: &[&str] = &[
    "-C",
    "-p",
    "--directory=",
    "--exclude=",
    "--ignore-",
    "--include=",
    "--reject",
    "--whitespace=",
];

pub fn format_of(place: &Place) -> Option<Format> {
    match place.slot {
        Slot::Judged(format) => Some(format),
        Slot::Mark => Some(Format::GitFile),
        _ => None,
    }
}

pub fn limit(format: Format) -> u64 {
    match format {
        Format::Index | Format::PackedRefs => MAX_INDEX_BYTES,
        _ => MAX_SETTINGS_BYTES,
    }
}

/// As opposed to a shared one, whose date and extensions git does not use.
pub fn is_index(place: &Place, path: &Path) -> bool {
    place.slot == Slot::Judged(Format::Index) && path.ends_with("index")
}

pub fn commit(
    judge: &Judge,
    entry: &Entry,
    verdict: &Verdict,
    place: &Place,
    like: Option<&Stat>,
    bytes: &[u8],
) -> Result<()> {
    let path = &verdict.path;
    let deny = |why| judge.deny_in_git_folder(Operation::Write, path, why);
    let most = format_of(place).map_or(0, limit);
    let date = entry.stat().ok().map(|it| it.st_mtime);
    let old = (date.map(|_| read_file(path, most)).transpose())
        .map_err(|error| deny(format!("what it replaces cannot be read: {error}")))?;
    if let Some(mut like) = like.copied().filter(|_| is_index(place, path)) {
        let new = index::admit(judge, place, old.as_deref().zip(date), bytes).map_err(deny)?;
        // The command chose this date too. Git keeps 32 bits of it, and takes 0 for none.
        like.st_mtime = like.st_mtime.clamp(1, u32::MAX.into());
        if let Some(latest) = new.latest_date.filter(|it| *it <= like.st_mtime) {
            (like.st_mtime, like.st_mtime_nsec) = (latest, 0);
        }
        return judge.outcome(verdict, put(entry, Some(&like), &new.bytes));
    }
    if old.as_deref() != Some(bytes) {
        self::judge(judge, path, place, old.as_deref(), bytes).map_err(deny)?;
    }
    let stored: Cow<'_, [u8]> = match place.slot {
        Slot::Judged(Format::GitDir) if old.is_none() => {
            pointer::tie(judge, place, bytes).map_err(deny)?.into()
        }
        // Git would read and write the files that it lists, through any link that is there by then.
        Slot::Judged(Format::Conflicts) => Cow::default(),
        _ => bytes.into(),
    };
    judge.outcome(verdict, put(entry, like, &stored))?;
    if old.is_none() && place.slot == Slot::Mark {
        lifetime::note_new(judge, path);
    }
    Ok(())
}

pub fn put(entry: &Entry, like: Option<&Stat>, bytes: &[u8]) -> Result<()> {
    replace(entry, like, |file| file.write_all(bytes))
}

/// The error says why `new` may not take the place of `old`.
pub fn judge(
    judge: &Judge,
    path: &Path,
    place: &Place,
    old: Option<&[u8]>,
    new: &[u8],
) -> std::result::Result<(), String> {
    let text = || String::from_utf8_lossy(new);
    let unless = |is_harmless: bool, why: &str| is_harmless.then_some(()).ok_or(why.to_owned());
    let runs_a_strategy =
        "continued outside the sandbox, it would merge with a program that is not git's";
    match format_of(place).ok_or("git keeps no such file there")? {
        Format::Config => config::judge(judge, path, place, old.unwrap_or_default(), new),
        Format::Index => index::judge_shared(path, place, new),
        Format::GitFile => pointer::judge_git_file(judge, path, old.is_some(), new),
        Format::GitDir => unless(
            old.is_none(),
            "it would give the worktree another working tree",
        ),
        Format::Conflicts => Ok(()),
        Format::Reference => unless(
            store::is_a_plain_reference(place, path, new),
            "it is a symbolic reference, through which git would write elsewhere",
        ),
        Format::Tables => unless(
            text().split_terminator('\n').all(store::is_a_table),
            "it names a file that is not one of its tables",
        ),
        Format::PackedRefs => unless(
            (unusual(new).difference(&unusual(old.unwrap_or_default())))
                .all(|line| is_loose_already(place, line)),
            "it has a replacement or a name outside refs, which you would not be shown",
        ),
        Format::CommonDir => unless(
            new == b"../..\n",
            "it would give the worktree other settings and hooks",
        ),
        Format::Todo => unless(
            text().lines().all(is_harmless_step),
            "continued outside the sandbox, a rebase would run its exec lines there",
        ),
        Format::Branches => unless(
            text().lines().all(|line| {
                store::is_a_branch(line)
                    || line == "detached HEAD"
                    || line.bytes().all(|it| it.is_ascii_hexdigit())
            }),
            "continued or aborted outside the sandbox, a rebase would write a reference that is no branch",
        ),
        Format::Strategy => unless(
            STRATEGIES.contains(&text().trim_end_matches('\n')),
            runs_a_strategy,
        ),
        Format::ApplyOptions => unless(
            shlex::split(&text()).is_some_and(|words| {
                let is_known =
                    |word: &String| APPLY_OPTIONS.iter().any(|start| word.starts_with(start));
                words.iter().all(is_known)
            }),
            "continued outside the sandbox, it would apply patches with an option that is not known to be harmless",
        ),
        Format::SequencerOptions => unless(
            parse_strictly(new)?.iter().all(|entry| {
                entry.name != "strategy"
                    || STRATEGIES.iter().any(|it| it.as_bytes() == entry.written)
            }),
            runs_a_strategy,
        ),
    }
}

/// The lines of replacements, and of names outside `refs`, which git looks for here too.
fn unusual(packed_refs: &[u8]) -> HashSet<&[u8]> {
    let is_usual = |line: &[u8]| match line.splitn(2, u8::is_ascii_whitespace).nth(1) {
        _ if matches!(line, [] | [b'#' | b'^', ..]) => true,
        name => name.is_some_and(|it| it.starts_with(b"refs/") && !it.starts_with(b"refs/replace")),
    };
    (packed_refs.split(|byte| *byte == b'\n'))
        .filter(|line| !is_usual(line))
        .collect()
}

/// `git gc` packs the user's own replacements, which no command can have written.
fn is_loose_already(place: &Place, line: &[u8]) -> bool {
    let parts = str::from_utf8(line)
        .ok()
        .and_then(|it| it.split_once(" refs/replace/"));
    parts.is_some_and(|(id, name)| {
        let loose = || {
            read_file(
                &place.folder.join("refs/replace").join(name),
                MAX_POINTER_BYTES,
            )
        };
        name.bytes().all(|it| it.is_ascii_hexdigit())
            && loose().is_ok_and(|it| it.trim_ascii_end() == id.as_bytes())
    })
}

/// The character that starts a comment is the user's to choose.
fn is_harmless_step(line: &str) -> bool {
    let mut words = line.split_whitespace();
    words.next().is_none_or(|word| match word {
        "u" | "update-ref" => words.next().is_some_and(store::is_a_branch),
        _ => {
            REBASE_STEPS.contains(&word)
                || !word.starts_with(|first: char| first.is_ascii_alphabetic())
        }
    })
}
