//! `fumehood create`, `stop` and `rm`.

use std::process::ExitCode;

use fumehood_policy::printable;
use fumehood_runtime::stored::{self, Error, Stored};

use super::say;
use crate::options::PolicyOptions;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:\n  \
    fumehood create fix --workspace . --review --allow-host pypi\n  \
    fumehood create second-try --from fix"
)]
pub struct Args {
    name: String,
    /// Fork this sandbox's files and policy
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// Work on a private copy of the workspace, until `apply`
    #[arg(long, conflicts_with = "from")]
    review: bool,
    #[command(flatten)]
    options: PolicyOptions,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood stop fix")]
pub struct StopArgs {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood rm fix --force")]
pub struct RemoveArgs {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Discard changes that were not applied
    #[arg(long, short)]
    force: bool,
}

pub fn create(mut args: Args) -> ExitCode {
    say::outcome(1, |warnings| {
        if args.review {
            args.options.default_to_this_workspace();
        }
        let is_plain = args.options.policy.is_none();
        let policy =
            (args.options.into_policy()).map_err(|error| Error::Refused(printable(&error)))?;
        let progress = &mut say::progress();
        match args.from {
            Some(from) if is_plain && policy == Default::default() => {
                stored::fork(&Stored::open(&from)?, &args.name, progress, warnings)?
            }
            Some(_) => {
                let problem =
                    "a fork has its first sandbox's policy\n  fix: leave out the other options";
                return Err(Error::Refused(problem.into()));
            }
            None => stored::create(&args.name, &policy, args.review, None, progress, warnings)?,
        };
        Ok(ExitCode::SUCCESS)
    })
}

/// One failure does not keep the others from being done.
fn for_each(
    names: &[String],
    act: impl Fn(Stored, &mut Vec<String>) -> stored::Result<()>,
) -> ExitCode {
    let one = |name| {
        say::outcome(1, |warnings| {
            act(Stored::open(name)?, warnings).map(|()| ExitCode::SUCCESS)
        })
    };
    let failures = names
        .iter()
        .map(|name| one(name))
        .filter(|it| *it != ExitCode::SUCCESS);
    ExitCode::from(u8::from(failures.count() > 0))
}

pub fn stop(args: &StopArgs) -> ExitCode {
    for_each(&args.names, |stored, warnings| {
        stored::stop(&stored.lock()?)?;
        stored::lock(&stored, warnings).map(drop)
    })
}

pub fn remove(args: &RemoveArgs) -> ExitCode {
    for_each(&args.names, |stored, warnings| {
        stored::remove(&stored, args.force, warnings)
    })
}
