//! One command in a sandbox of its own: create, spawn, wait and drop.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;

use fumehood_plan::{Program, Purpose};
use fumehood_policy::{Policy, Receipt};
use serde::{Deserialize, Serialize};

use crate::exec::Exec;
use crate::sandbox::{Event, Observers, Sandbox, Setup};
use crate::streams::Streams;

/// Everything that a run is asked to do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub policy: Policy,
    pub program: Program,
    pub arguments: Vec<OsString>,
}

/// Runs `job` on this process's standard streams, and ends it if `cancel` becomes readable. As a
/// [`Sandbox`] does, this takes the process over: call it once, report, and exit.
pub fn run(job: &Job, observers: Observers, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    let setup = Setup {
        wants_terminal: io::stdin().is_terminal()
            || io::stdout().is_terminal()
            || io::stderr().is_terminal(),
        ..Setup::new(job.policy.clone(), Some(job.program.clone()), Purpose::Run)
    };
    let mut sandbox = match Sandbox::create(&setup) {
        Ok(sandbox) => sandbox,
        Err(refusal) => return *refusal,
    };
    supervise(&mut sandbox, job, observers, cancel).unwrap_or_else(|error| {
        Receipt::refused(
            sandbox.plan().backend,
            format_args!("the supervisor failed: {error}"),
        )
    })
}

fn supervise(
    sandbox: &mut Sandbox,
    job: &Job,
    observers: Observers,
    mut cancel: Option<BorrowedFd<'_>>,
) -> io::Result<Receipt> {
    let exec = Exec {
        words: [sandbox.plan().words.as_slice(), &job.arguments].concat(),
        timeout: sandbox.plan().ceilings.timeout,
        ..Exec::default()
    };
    let id = sandbox.spawn(exec, Streams::of_this_process()?, observers);
    loop {
        match sandbox.wait(cancel.as_slice())? {
            Event::Ended(_, receipt) => return Ok(*receipt),
            Event::Readable(_) => {
                cancel = None;
                sandbox.kill(id);
            }
            Event::Fetched(..) => {}
            Event::Over => return Err(io::Error::other("its command was lost")),
        }
    }
}
