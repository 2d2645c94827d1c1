//! `fumehood exec`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use fumehood_jail::exec::Exec;
use fumehood_policy::{Limit, LimitChanges, Limits, Policy, Receipt, Size, Time, printable};
use fumehood_runtime::stored::{self, Error, Stored};

use super::attend::{attend, exec_of};
use crate::options::{PolicyOptions, SHELL};
use crate::record::Record;
use crate::same_file::{self, Destination};
use crate::say;
use crate::summary::REFUSED;
use crate::{print, summary};

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    override_usage = "fumehood exec NAME [OPTIONS] -- COMMAND [ARG...]\n       \
                      fumehood exec NAME [OPTIONS] -c 'SHELL LINE'",
    after_help = "Examples:\n  \
                  fumehood exec fix -- bash\n  \
                  fumehood exec fix --detach -c 'npm run dev'\n\n\
                  Exit status: as for `fumehood run`."
)]
pub struct Args {
    name: String,
    /// Run a line with /bin/sh
    #[arg(short = 'c', value_name = "SHELL LINE", allow_hyphen_values = true)]
    line: Option<OsString>,
    /// A command and its arguments
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "line"
    )]
    words: Vec<OsString>,
    /// Return at once, and print the file that the output goes to
    #[arg(long, short, conflicts_with = "receipt")]
    detach: bool,
    /// Start in this folder of the sandbox
    #[arg(long, value_name = "DIR")]
    cwd: Option<OsString>,
    /// Set a variable, or pass on the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Time on the clock, in place of the policy's limit
    #[arg(long, value_name = "DUR")]
    timeout: Option<Limit<Time>>,
    /// Standard output and standard error together, in place of the policy's limit
    #[arg(long, value_name = "SIZE")]
    output: Option<Limit<Size>>,
    /// Write what was observed, as JSON
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
}

impl Args {
    fn to_exec(&self, policy: &mut Policy) -> Exec {
        policy.limits.apply(LimitChanges {
            timeout: self.timeout,
            output: self.output,
            ..LimitChanges::default()
        });
        let shell = self
            .line
            .iter()
            .flat_map(|line| [SHELL.into(), "-c".into(), line.clone()]);
        let variable = |setting: &String| match setting.split_once('=') {
            Some((name, value)) => (name.into(), Some(value.into())),
            None => (setting.into(), std::env::var_os(setting)),
        };
        let mut exec = exec_of(shell.chain(self.words.iter().cloned()).collect(), policy);
        exec.directory.clone_from(&self.cwd);
        exec.variables.extend(self.env.iter().map(variable));
        exec
    }

    fn reserve_receipt(&self) -> Result<Option<Record>, String> {
        let destination = self
            .receipt
            .as_deref()
            .and_then(|it| Destination::replaced("--receipt", it));
        same_file::check(
            destination.as_slice(),
            std::iter::empty(),
            self.words.iter().map(Into::into),
        )?;
        let record = self.receipt.clone().map(Record::reserve).transpose()?;
        record.iter().try_for_each(Record::clear).map(|()| record)
    }
}

/// Whether a fix names an option that `exec` does not have, and offers no command instead.
fn needs_another_policy(summary: &str) -> bool {
    let fixes = summary.lines().filter_map(|it| it.strip_prefix("  fix:"));
    let words = fixes
        .filter(|it| !it.contains("fumehood "))
        .flat_map(str::split_whitespace);
    let mut names = words.filter_map(|word| word.strip_prefix("--"));
    names.any(|name| has_option::<PolicyOptions>(name) && !has_option::<Args>(name))
}

fn has_option<T: clap::Args>(name: &str) -> bool {
    let command = T::augment_args(clap::Command::new("fumehood"));
    let mut options = command.get_arguments();
    options.any(|it| it.get_long() == Some(name))
}

pub fn exec(args: &Args) -> ExitCode {
    let refused = |error: String| Error::Refused(printable(&error));
    say::outcome(REFUSED, |warnings| {
        let record = args.reserve_receipt().map_err(refused)?;
        let started = Stored::open(&args.name).and_then(|stored| {
            Ok((
                stored.policy()?,
                stored::connect(&stored, warnings)?,
                stored,
            ))
        });
        say::warn(&std::mem::take(warnings));
        let (receipt, limits) = match started {
            Ok((mut policy, connection, stored)) if args.detach => {
                let log = connection.detach(&stored, args.to_exec(&mut policy))?;
                print::out(say::path(&log) + "\n");
                return Ok(ExitCode::SUCCESS);
            }
            Ok((mut policy, connection, _)) => (
                attend(&connection, args.to_exec(&mut policy))?,
                policy.limits,
            ),
            Err(error) => (
                Receipt::refused(Default::default(), error),
                Limits::default(),
            ),
        };
        let said = summary::of(&receipt, &limits);
        print::err(&said);
        if needs_another_policy(&said) {
            print::err(format_args!(
                "fumehood: {} keeps the policy that it was created with, so give that option to `fumehood create`, for a new sandbox\n",
                args.name
            ));
        }
        if let Some(record) = record {
            let json = serde_json::to_string_pretty(&receipt).map_err(io::Error::from)?;
            record.write(&(json + "\n")).map_err(refused)?;
        }
        fumehood_jail::interrupt::follow(&receipt.outcome);
        Ok(receipt
            .output_error
            .map_or(receipt.outcome.exit_code(), |_| REFUSED)
            .into())
    })
}
