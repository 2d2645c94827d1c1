//! Both sides of starting a supervisor as a fresh copy of the calling executable.
//!
//! The copy's standard input is a socket. Over it come the real standard input and the job, and
//! back goes the receipt. If the caller closes it or dies, the run ends.

use std::io::{self, BufRead, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use fumehood_jail::Job;
use fumehood_policy::{Backend, Receipt};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::backend::run_in_this_process;

const MARKER: &str = "FUMEHOOD_SUPERVISOR";

fumehood_jail::before_main!(take_over_if_asked);

pub fn spawn(
    job: &Job,
    stdin: OwnedFd,
    stdout: Stdio,
    stderr: Stdio,
) -> io::Result<(Child, UnixStream)> {
    if !fumehood_jail::is_in_main_executable() || fumehood_jail::is_privileged_exec() {
        let problem = "fumehood must be linked into an executable that is not set-user-ID; run the fumehood command instead";
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    let mut request = serde_json::to_vec(job)?;
    request.push(b'\n');
    let (mut socket, far_end) = UnixStream::pair()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [stdin.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(
        &socket,
        &[IoSlice::new(b"\0")],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;

    let mut helper = Command::new("/proc/self/exe")
        .arg0("fumehood")
        .env(MARKER, "1")
        .stdin(OwnedFd::from(far_end))
        .stdout(stdout)
        .stderr(stderr)
        .spawn()?;
    if let Err(error) = socket.write_all(&request) {
        drop(socket);
        helper.wait()?;
        return Err(error);
    }
    Ok((helper, socket))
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
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        &socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let stdin = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut rights) => rights.next(),
        _ => None,
    });
    rustix::stdio::dup2_stdin(stdin.ok_or(io::ErrorKind::InvalidData)?)?;

    let mut request = Vec::new();
    io::BufReader::new(&socket).read_until(b'\n', &mut request)?;
    let receipt = match serde_json::from_slice(&request) {
        Ok(job) => run_in_this_process(&job, Some(socket.as_fd())),
        Err(error) => Receipt::refused(
            Backend::Auto,
            format_args!("the policy is not valid: {error}"),
        ),
    };
    socket.write_all(&serde_json::to_vec(&receipt)?)
}
