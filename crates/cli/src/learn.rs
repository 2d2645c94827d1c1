//! `fumehood policy learn`.

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use fumehood_jail::Observers;
use fumehood_policy::{Outcome, propose};
use fumehood_runtime::run_in_this_process;

use crate::options::PolicyOptions;
use crate::run::Subject;
use crate::summary::REFUSED;
use crate::{print, same_file, summary};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fumehood policy learn --workspace . -- make test > proposed.toml"
)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    options: PolicyOptions,
}

pub fn run(args: Args) -> ExitCode {
    learn(args).unwrap_or_else(|error| {
        print::error(error);
        ExitCode::from(REFUSED)
    })
}

fn learn(args: Args) -> Result<ExitCode, Box<dyn std::error::Error>> {
    same_file::check_stdout(args.options.file())?;
    let mut policy = args.options.into_policy()?;
    (policy.explain, policy.network.learning) = (true, true);
    let job = args.subject.into_job(policy);
    // Standard output is for the proposal, which the command must have no hand in.
    let proposal = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    let receipt = run_in_this_process(&job, Observers::default(), None);
    print::err(summary::of(&receipt, &job.policy.limits));
    if matches!(receipt.outcome, Outcome::Refused { .. }) {
        return Ok(ExitCode::from(REFUSED));
    }
    print::out_to(proposal, propose(&job.policy, &receipt.denials)?);
    Ok(receipt
        .output_error
        .map_or(ExitCode::SUCCESS, |_| REFUSED.into()))
}
