//! Starts a fresh copy of the calling executable, which has one thread and so can fork.
//!
//! The copy's standard input is a channel, over which comes one order.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use fumehood_jail::remote::{self, Reply};
use fumehood_jail::{Setup, resident, spawner, warm};
use fumehood_policy::Policy;
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::startup;
use serde::{Deserialize, Serialize};

pub const MARKER: &str = "FUMEHOOD_SUPERVISOR";

#[cfg(feature = "images")]
#[derive(Serialize, Deserialize)]
pub struct Pulled {
    pub digest: Result<String, String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// On the copy's own standard output and error.
    Run {
        /// A job as JSON, so that one which is not valid can still be answered.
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
    MonitorTemplate {
        policy: Box<Policy>,
        words: Vec<OsString>,
        preload: Vec<String>,
        holder: End<warm::Started, ()>,
    },
    #[cfg(feature = "images")]
    Pull {
        request: fumehood_image::Request,
        answer: End<Pulled, ()>,
    },
    #[cfg(feature = "images")]
    Unpack(fumehood_image::unpack::Order),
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
        Order::SpawnSupervisors(_) | Order::MonitorTemplate { .. }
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

/// With none of the caller's environment.
#[cfg(feature = "images")]
pub fn bare_command(order: Order) -> io::Result<Command> {
    let mut command = command(order)?;
    command.env_clear().env(MARKER, "1");
    Ok(command)
}
