//! One command in a sandbox of its own: create, spawn, wait and drop.

use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;

use fumehood_plan::{Program, Purpose};
use fumehood_policy::{Policy, Receipt};
use serde::{Deserialize, Serialize};

use crate::exec::Exec;
use crate::sandbox::{Event, Observers, Sandbox, Setup};
use crate::streams::{Streams, Terminal};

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
    match Sandbox::create(&setup_for(job)) {
        Ok(sandbox) => run_in(sandbox, job, observers, cancel),
        Err(refusal) => *refusal,
    }
}

pub fn setup_for(job: &Job) -> Setup {
    Setup {
        wants_terminal: Terminal::is_wanted(),
        ..Setup::new(job.policy.clone(), Some(job.program.clone()), Purpose::Run)
    }
}

/// The second half of [`run`], in a sandbox that was made from [`setup_for`].
pub fn run_in(
    mut sandbox: Sandbox,
    job: &Job,
    observers: Observers,
    cancel: Option<BorrowedFd<'_>>,
) -> Receipt {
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
            Event::Fetched(..) | Event::Stopped(..) => {}
            Event::Over => return Err(io::Error::other("its command was lost")),
        }
    }
}
