//! `fumehood run`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use fumehood_jail::explain::denials::OnDenial;
use fumehood_jail::streams::Transcript;
use fumehood_jail::{Job, Observers};
use fumehood_plan::Program;
use fumehood_policy::{Backend, Policy, Receipt, printable};
use fumehood_runtime::run_in_this_process;
use fumehood_runtime::stored::run_under_review;

use crate::log::Log;
use crate::options::{PolicyOptions, SHELL};
use crate::record::Record;
use crate::same_file::{self, Destination, Named};
use crate::say;
use crate::summary::REFUSED;
use crate::{image, print, report, summary};

#[derive(Default, clap::Args)]
#[command(
    args_override_self = true,
    // An image has a default command.
    mut_arg("words", |words| words.required_unless_present_any(["rootfs", "policy"])),
    override_usage = "fumehood run [OPTIONS] -- COMMAND [ARG...]\n       \
                      fumehood run [OPTIONS] -c 'SHELL LINE'\n       \
                      fumehood run [OPTIONS] SCRIPT [ARG...]",
    after_help = "Examples:\n  \
                  fumehood run untrusted.py\n  \
                  fumehood run --read . -- node app.js\n  \
                  fumehood run --workspace . --timeout 10m -c 'make test'\n\n\
                  Exit status: the command's own; 128+N for signal N; 124 for a time limit;\n\
                  137 for another limit; 125 if fumehood refused; 126 and 127 as in a shell."
)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// Write what was observed, as JSON
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Write the same for people, with some of the output, as Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Report denied reads and system calls too, at a cost in speed
    #[arg(long)]
    explain: bool,
    /// Work on a private copy of the workspace, and keep its changes for `diff` and `apply`
    #[arg(long)]
    review: bool,
    /// Append the run and its denials to an audit log, as JSON Lines
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    options: PolicyOptions,
}

impl Args {
    /// For `-- COMMAND` with no option, which need not wait for a parser to be built.
    pub fn of_a_bare_command(mut arguments: impl Iterator<Item = OsString>) -> Option<Self> {
        arguments.next().filter(|first| first == "--")?;
        let mut bare = Self::default();
        bare.subject.words.extend(arguments);
        (!bare.subject.words.is_empty()).then_some(bare)
    }
}

/// What to run, in any of the three forms.
#[derive(Default, clap::Args)]
pub struct Subject {
    /// Run a line with /bin/sh
    #[arg(short = 'c', value_name = "SHELL LINE", allow_hyphen_values = true)]
    line: Option<OsString>,
    /// A script to copy in and its arguments, or, after --, a command and its arguments
    #[arg(
        value_name = "SCRIPT",
        trailing_var_arg = true,
        required_unless_present = "line"
    )]
    words: Vec<OsString>,
    #[arg(skip)]
    is_the_images: bool,
}

impl Subject {
    fn default_to_the_images(&mut self, policy: &Policy) -> Result<(), String> {
        if self.line.is_some() || !self.words.is_empty() {
            return Ok(());
        }
        let command = policy.unpacked().map_or(&[][..], |it| &it.startup.command);
        (self.words, self.is_the_images) = (command.iter().map(Into::into).collect(), true);
        let fault = "there is nothing to run, and no image with a default command\n  fix: add a script, -c 'LINE', or -- COMMAND";
        command.first().map(drop).ok_or(fault.into())
    }

    fn is_command(&self) -> bool {
        // The parser drops the `--`, so it is looked for just before the words that it kept.
        let mut backwards = std::env::args_os().rev();
        backwards
            .nth(self.words.len())
            .is_some_and(|word| word == "--")
    }

    /// A shell makes `--protect a.sh b.sh -- make` of `--protect *.sh -- make`, and `b.sh` must not be run.
    fn refuse_an_expanded_pattern(&self) -> Result<(), String> {
        let end = self.words.iter().position(|it| it == "--");
        let Some(others) = end.and_then(|end| self.words.get(..end)) else {
            return Ok(());
        };
        let all = Vec::from_iter(std::env::args_os());
        let Some([.., flag, value]) = all.get(..all.len().saturating_sub(self.words.len())) else {
            return Ok(());
        };
        let is_a_pattern = ["--hide", "--mask", "--protect"]
            .iter()
            .any(|it| flag == it);
        match others.first() {
            Some(script)
                if is_a_pattern
                    && self.line.is_none()
                    && are_all_of_a_kind(value.as_ref(), others) =>
            {
                Err(format!(
                    "{} would be run as a script, though your shell seems to have made it from a pattern\n  \
                 fix: put the pattern after {flag} in quotes; or, to run that script, write {flag}=PATTERN",
                    printable(&script.to_string_lossy()),
                    flag = flag.display()
                ))
            }
            _ => Ok(()),
        }
    }

    /// The script, or each file that the program could be for a command that starts in `start`.
    fn program_paths(&self, start: &Path) -> Vec<Named> {
        let first = Path::new(self.words.first().map_or(OsStr::new(""), |word| word));
        let program = |path| ("the program", path);
        match &self.line {
            Some(_) => vec![program(SHELL.into())],
            None if !self.is_command() => vec![("the script", first.into())],
            None if first.components().count() > 1 => vec![program(start.join(first))],
            None => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .map(|folder| program(start.join(folder).join(first)))
                .filter(|(_, path)| path.exists())
                .collect(),
        }
    }

    fn arguments(&self) -> impl Iterator<Item = &OsString> {
        self.words.iter().skip(self.line.is_none().into())
    }

    pub fn into_job(self, policy: Policy) -> Job {
        let is_command = self.is_the_images || self.is_command();
        let mut words = self.words.into_iter();
        let (program, first_arguments) = match self.line {
            Some(line) => (Program::Command(SHELL.into()), vec!["-c".into(), line]),
            None if is_command => (
                Program::Command(words.next().unwrap_or_default()),
                Vec::new(),
            ),
            None => (
                Program::Script(words.next().unwrap_or_default()),
                Vec::new(),
            ),
        };
        Job {
            policy,
            program,
            arguments: first_arguments.into_iter().chain(words).collect(),
        }
    }
}

/// Whether `first` and `others` are exactly what `*.EXTENSION` matches in one folder.
fn are_all_of_a_kind(first: &Path, others: &[OsString]) -> bool {
    let (Some(folder), Some(extension)) = (first.parent(), first.extension()) else {
        return false;
    };
    let entries = std::fs::read_dir(Path::new(".").join(folder))
        .into_iter()
        .flatten()
        .flatten();
    let names = entries
        .map(|it| it.file_name())
        .filter(|it| !it.as_encoded_bytes().starts_with(b"."));
    let matched = names
        .map(|it| folder.join(it))
        .filter(|it| it.extension() == Some(extension));
    BTreeSet::from_iter(matched)
        == others
            .iter()
            .map(PathBuf::from)
            .chain([first.into()])
            .collect()
}

pub fn run(args: Args) -> ExitCode {
    match run_and_record(args) {
        Ok(receipt) if receipt.output_error.is_some() => ExitCode::from(REFUSED),
        Ok(receipt) => {
            fumehood_jail::interrupt::follow(&receipt.outcome);
            ExitCode::from(receipt.outcome.exit_code())
        }
        Err(error) => {
            print::error(error);
            ExitCode::from(REFUSED)
        }
    }
}

fn refuse_shared_files(args: &Args, base: Option<&Policy>) -> Result<(), String> {
    let destinations = [
        (args.receipt.as_deref()).and_then(|path| Destination::replaced("--receipt", path)),
        (args.report.as_deref()).and_then(|path| Destination::replaced("--report", path)),
        (args.log.as_deref()).and_then(|path| Destination::appended("--log", path)),
    ];
    let destinations = Vec::from_iter(destinations.into_iter().flatten());
    let workspace = (args.options.workspace.as_deref()).or_else(|| base?.workspace.as_deref());
    // The command starts in the caller's folder or in the workspace.
    let starts = std::iter::once(Path::new("")).chain(workspace);
    let programs = (starts.clone()).flat_map(|start| args.subject.program_paths(start));
    let arguments = starts.flat_map(|start| args.subject.arguments().map(|word| start.join(word)));
    let inputs = programs.chain(args.options.paths(base));
    same_file::check(&destinations, inputs, arguments)
}

fn run_and_record(mut args: Args) -> Result<Receipt, String> {
    if args.review {
        args.options.default_to_this_workspace();
    }
    let base = args.options.base();
    refuse_shared_files(&args, base.as_ref().ok())?;
    let record = args.receipt.map(Record::reserve).transpose()?;
    let for_people = args.report.map(Record::reserve).transpose()?;
    let log = args
        .log
        .as_deref()
        .map(Log::open)
        .transpose()?
        .map(Arc::new);
    // Only now, so that a file that cannot be opened costs no other its contents.
    record
        .iter()
        .chain(&for_people)
        .try_for_each(Record::clear)?;
    let policy = base.and_then(|base| args.options.apply(base));
    let mut _held = None;
    let policy = policy
        .map_err(|error| printable(&error))
        .and_then(|mut policy| {
            args.subject.refuse_an_expanded_pattern()?;
            _held = image::provide(&mut policy).map_err(|error| error.to_string())?;
            args.subject.default_to_the_images(&policy).map(|()| policy)
        });
    let job = policy.map(|policy| {
        args.subject.into_job(Policy {
            explain: args.explain,
            log: log.as_ref().map(|log| log.path().into()),
            ..policy
        })
    });
    let transcript = for_people.as_ref().map(|_| Transcript::default());
    let observers = Observers {
        transcript: transcript.clone(),
        on_denial: (log.clone())
            .map(|log| -> OnDenial { Arc::new(move |denial| log.denial(denial)) }),
    };
    if let (Some(log), Ok(job)) = (&log, &job) {
        log.start(job)?;
    }
    let mut kept = None;
    let (receipt, limits) = match &job {
        Ok(job) if args.review => {
            let (receipt, name) = run_under_review(job, observers, &mut say::progress());
            kept = name;
            (receipt, job.policy.limits)
        }
        Ok(job) => (run_in_this_process(job, observers, None), job.policy.limits),
        Err(error) => (Receipt::refused(Backend::Auto, error), Default::default()),
    };
    print::err(summary::of(&receipt, &limits));
    if let Some(name) = kept {
        print::err(format_args!(
            "fumehood: the changes are kept as {name}\n  fumehood diff {name}\n  fumehood apply {name}\n  fumehood rm --force {name}\n"
        ));
    }
    let logged = log.map_or(Ok(()), |log| log.end(&receipt));
    // A failure to write one must not leave another as the command left it.
    let reported = for_people.map(|record| {
        record.write(&report::of(
            &receipt,
            job.as_ref().ok(),
            transcript.as_ref(),
        ))
    });
    if let Some(record) = record {
        let json = serde_json::to_string_pretty(&receipt).map_err(|error| error.to_string())?;
        record.write(&(json + "\n"))?;
    }
    reported.transpose().and(logged).map(|()| receipt)
}

#[cfg(test)]
mod tests {
    use clap::Args as _;

    /// `of_a_bare_command` would not know of one.
    #[test]
    fn no_option_takes_a_default_from_the_parser() {
        let command = super::Args::augment_args(clap::Command::new("run"));
        let with_defaults = command
            .get_arguments()
            .filter(|it| !it.get_default_values().is_empty());
        assert_eq!(
            Vec::from_iter(with_defaults.map(|it| it.get_id().as_str())),
            [""; 0]
        );
    }
}
