//! `fumehood apply` and `undo`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use fumehood_policy::printable;
use fumehood_runtime::stored::{self, Applied, Stored};

use crate::print;
use crate::say;

const MAX_PATHS_SHOWN: usize = 40;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fumehood apply fix\n  fumehood apply fix src dist/app.js")]
pub struct Args {
    name: String,
    /// Only these, even if they are ignored
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Do not ask, and overwrite your own edits where they conflict
    #[arg(long, short)]
    force: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood undo fix")]
pub struct UndoArgs {
    name: String,
}

fn list(title: &str, paths: &[PathBuf]) {
    let shown = paths
        .iter()
        .take(MAX_PATHS_SHOWN)
        .map(|it| format!("  {}\n", say::path(it)));
    let more = paths
        .len()
        .checked_sub(MAX_PATHS_SHOWN + 1)
        .map(|it| format!("  and {} more\n", it + 1));
    if !paths.is_empty() {
        print::err(format_args!(
            "fumehood: {title}:\n{}",
            String::from_iter(shown.chain(more))
        ));
    }
}

fn is_agreed(plan: &Applied, may_ask: bool) -> bool {
    list("not shown by the last diff", &plan.unseen);
    if plan.unseen.is_empty()
        || !may_ask
        || !io::stdin().is_terminal()
        || !io::stderr().is_terminal()
    {
        return true;
    }
    // A command that had this terminal could have made it type an answer.
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    print::err("Apply these unseen? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

pub fn apply(args: &Args) -> ExitCode {
    say::outcome(1, |warnings| {
        let stored = Stored::open(&args.name)?;
        let Some(applied) = stored::apply(&stored, &args.paths, args.force, |plan| {
            is_agreed(plan, !args.force)
        })?
        else {
            print::error("nothing was applied");
            return Ok(ExitCode::FAILURE);
        };
        list("merged with your own edits", &applied.merged);
        for (path, why) in &applied.withheld {
            print::error(format_args!("withheld {}: {why}", path.display()));
        }
        let mut said = vec![format!(
            "applied {}",
            say::count(applied.paths.len(), "change")
        )];
        said.extend((applied.ignored_files > 0).then(|| {
            format!(
                "left out {}",
                say::count(applied.ignored_files, "ignored file")
            )
        }));
        said.extend(
            applied
                .references
                .iter()
                .map(|it| format!("commits are at {}", printable(it))),
        );
        said.extend(
            applied
                .moved_branch
                .as_deref()
                .map(|it| format!("moved {} forward to them", printable(it))),
        );
        print::out(said.join("\n") + "\n");
        *warnings = applied.warnings;
        Ok(ExitCode::SUCCESS)
    })
}

pub fn undo(args: &UndoArgs) -> ExitCode {
    say::outcome(1, |warnings| {
        let undone = stored::undo(&Stored::open(&args.name)?)?;
        list(
            "not restored, since you have edited them after the apply",
            &undone.kept,
        );
        print::out(format_args!(
            "restored {}\n",
            say::count(undone.restored.len(), "path")
        ));
        *warnings = undone.warnings;
        Ok(ExitCode::from(u8::from(!undone.kept.is_empty())))
    })
}
