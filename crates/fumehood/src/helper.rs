//! Both sides of starting a supervisor as a fresh copy of the calling executable.
//!
//! The copy's standard input is a socket. Over it come the real standard input and an order, and
//! back goes the receipt. If the caller closes it or dies, the run ends.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use fumehood_jail::desk::Arrangement;
use fumehood_jail::parts::{receive_bytes, send_bytes};
use fumehood_jail::{Job, Standby};
use fumehood_policy::{Backend, Receipt};
use serde::{Deserialize, Serialize};

use crate::backend::run_in_this_process;

const MARKER: &str = "FUMEHOOD_SUPERVISOR";

fumehood_jail::before_main!(take_over_if_asked);

/// Each comes with the real standard input, and the last two with a desk after it.
#[derive(Serialize, Deserialize)]
pub enum Order<'a> {
    Run(Cow<'a, Job>),
    StandBy(Cow<'a, Job>, Arrangement),
    KeepTemplate(Cow<'a, Job>, Vec<String>),
}

pub fn spawn(
    order: &Order<'_>,
    descriptors: &[BorrowedFd<'_>],
    stdout: Stdio,
    stderr: Stdio,
) -> io::Result<(Child, UnixStream)> {
    if !fumehood_jail::is_in_main_executable() || fumehood_jail::is_privileged_exec() {
        let problem = "fumehood must be linked into an executable that is not set-user-ID; run the fumehood command instead";
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    let mut request = serde_json::to_vec(order)?;
    request.push(b'\n');
    let (mut socket, far_end) = UnixStream::pair()?;
    send_bytes(&socket, b"\0", descriptors)?;

    let mut command = Command::new("/proc/self/exe");
    if !matches!(order, Order::Run(_)) {
        // Ctrl-C is for the service, which lets its jobs finish.
        command.process_group(0);
    }
    let mut helper = command
        .arg0("fumehood")
        .env(MARKER, "1")
        .stdin(OwnedFd::from(far_end))
        .stdout(stdout)
        .stderr(stderr)
        .spawn()?;
    drop(command);
    if let Err(error) = socket.write_all(&request) {
        drop(socket);
        helper.wait()?;
        return Err(error);
    }
    Ok((helper, socket))
}

pub fn read_receipt(socket: &UnixStream) -> io::Result<Receipt> {
    let mut line = Vec::new();
    (io::BufReader::new(socket).read_until(b'\n', &mut line))
        .and_then(|_| Ok(serde_json::from_slice(&line)?))
        .map_err(|error| io::Error::other(format!("the supervisor left no receipt: {error}")))
}

#[expect(
    clippy::exit,
    reason = "the caller's `main` must never run in the copy"
)]
fn take_over_if_asked() {
    if std::env::var_os(MARKER).is_some() && !fumehood_jail::is_privileged_exec() {
        std::process::exit(if serve().is_ok() { 0 } else { 125 });
    }
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut descriptors = receive_bytes(&socket, &mut [0])?.into_iter();
    let mut next = || descriptors.next().ok_or(io::ErrorKind::InvalidData);
    rustix::stdio::dup2_stdin(next()?)?;

    let mut request = Vec::new();
    io::BufReader::new(&socket).read_until(b'\n', &mut request)?;
    let report = |receipt: &Receipt| {
        let mut line = serde_json::to_vec(receipt)?;
        line.push(b'\n');
        (&socket).write_all(&line)
    };
    match serde_json::from_slice(&request) {
        Ok(Order::Run(job)) => report(&run_in_this_process(&job, Some(socket.as_fd()))),
        Ok(Order::StandBy(job, arrangement)) => {
            let standby = Standby::new(next()?.into(), arrangement, descriptors.collect());
            fumehood_jail::stand_by(&job, &standby, socket.as_fd(), report)
        }
        Ok(Order::KeepTemplate(job, preload)) => {
            fumehood_jail::keep_template(&job, &preload, &next()?.into())
        }
        Err(error) => report(&Receipt::refused(
            Backend::Auto,
            format_args!("the policy is not valid: {error}"),
        )),
    }
}
