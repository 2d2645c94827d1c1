//! Both sides of starting a fresh copy of the calling executable, which has one thread and so can fork.
//!
//! The copy's standard input is a channel, over which comes one order.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use fumehood_jail::remote::{self, Reply};
use fumehood_jail::{Job, Observers, Setup, resident, spawner, warm};
use fumehood_policy::{Backend, Policy, Receipt};
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::{files, startup};
use rustix::fs::{CWD, OFlags};
use serde::{Deserialize, Serialize};

use crate::run::run_in_this_process;

const MARKER: &str = "FUMEHOOD_SUPERVISOR";

fumehood_sys::before_main!(take_over_if_asked);

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// On the copy's own standard output and error.
    Run {
        /// A [`Job`] as JSON, so that one which is not valid can still be answered.
        job: String,
        input: Fd,
        replies: End<Reply, ()>,
    },
    Supervise {
        setup: Box<Setup>,
        holder: remote::SupervisorEnd,
    },
    SpawnSupervisors(End<(), spawner::Order>),
    Reside(Box<resident::Order>),
    KeepTemplate {
        policy: Box<Policy>,
        words: Vec<OsString>,
        preload: Vec<String>,
        holder: End<warm::Started, ()>,
    },
}

pub fn spawn(order: Order, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
    command(order)?.stdout(stdout).stderr(stderr).spawn()
}

pub fn command(order: Order) -> io::Result<Command> {
    if !startup::is_in_main_executable() || startup::is_privileged_exec() {
        let problem = "fumehood must be linked into an executable that is not set-user-ID; run the fumehood command instead";
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    let (orders, its_end) = channel::pair::<Order, ()>()?;
    orders.send(&order)?;
    let mut command = Command::new("/proc/self/exe");
    if matches!(
        order,
        Order::SpawnSupervisors(_) | Order::KeepTemplate { .. }
    ) {
        // Ctrl-C is for the service, which lets its jobs finish.
        command.process_group(0);
    }
    command
        .arg0("fumehood")
        .env(MARKER, "1")
        .stdin(OwnedFd::from(its_end));
    Ok(command)
}

#[expect(
    clippy::exit,
    reason = "the caller's `main` must never run in the copy"
)]
fn take_over_if_asked() {
    if std::env::var_os(MARKER).is_some() && !startup::is_privileged_exec() {
        std::process::exit(if obey().is_ok() { 0 } else { 125 });
    }
}

fn obey() -> io::Result<()> {
    let order = End::<(), Order>::from(io::stdin().as_fd().try_clone_to_owned()?).receive()?;
    rustix::stdio::dup2_stdin(files::open(CWD, "/dev/null", OFlags::RDONLY)?)?;
    match order.ok_or(io::ErrorKind::InvalidData)? {
        Order::Run {
            job,
            input,
            replies,
        } => {
            rustix::stdio::dup2_stdin(input)?;
            let receipt = match serde_json::from_str::<Job>(&job) {
                Ok(job) => run_in_this_process(&job, Observers::default(), Some(replies.as_fd())),
                Err(error) => Receipt::refused(
                    Backend::Auto,
                    format_args!("the policy is not valid: {error}"),
                ),
            };
            replies.send(&Reply::Ended(receipt.into()))
        }
        Order::Supervise { setup, holder } => remote::serve(&setup, &holder),
        Order::SpawnSupervisors(orders) => spawner::serve(&orders),
        Order::Reside(order) => {
            // It outlives its caller, whose own caller may be waiting for one of these to close.
            fumehood_sys::process::close_inherited()?;
            resident::serve(*order)
        }
        Order::KeepTemplate {
            policy,
            words,
            preload,
            holder,
        } => warm::keep_template(&policy, &words, &preload, &holder),
    }
}
