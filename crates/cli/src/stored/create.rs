//! `fumehood create`, `stop` and `rm`.

use std::process::ExitCode;

use fumehood_policy::printable;
use fumehood_runtime::stored::{self, Error, Stored};

use crate::options::PolicyOptions;
use crate::say;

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
        let is_plain = args.options == PolicyOptions::default();
        let mut policy =
            (args.options.into_policy()).map_err(|error| Error::Refused(printable(&error)))?;
        let progress = &mut say::progress();
        match args.from {
            Some(from) if is_plain => {
                stored::fork(&Stored::open(&from)?, &args.name, progress, warnings)?
            }
            Some(_) => {
                let problem =
                    "a fork has its first sandbox's policy\n  fix: leave out the other options";
                return Err(Error::Refused(problem.into()));
            }
            None => {
                let _held = crate::image::provide(&mut policy)?;
                stored::create(&args.name, &policy, args.review, None, progress, warnings)?
            }
        };
        Ok(ExitCode::SUCCESS)
    })
}

pub fn stop(args: &StopArgs) -> ExitCode {
    say::for_each(&args.names, |name, warnings| {
        let stored = Stored::open(name)?;
        stored::stop(&stored.lock()?)?;
        stored::lock(&stored, warnings).map(drop)
    })
}

pub fn remove(args: &RemoveArgs) -> ExitCode {
    say::for_each(&args.names, |name, warnings| {
        let opened = Stored::open(name);
        // An earlier `rm` or `create` of it may have been cut short.
        if matches!(opened, Err(Error::Missing(_)))
            && let Some(store) = stored::Store::open()?
        {
            store.sweep()?;
        }
        stored::remove(&opened?, args.force, warnings)
    })
}
