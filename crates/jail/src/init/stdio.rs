//! Takes a process away from its caller's terminal and standard streams.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_policy::Control;
use fumehood_sys::files;
use rustix::fs::{CWD, OFlags};
use rustix::pty::OpenptFlags;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};

const PRIVILEGES: Control = Control::Privileges;

/// The sandbox's own terminal.
pub struct Pty {
    pub master: OwnedFd,
    pub slave: OwnedFd,
}

/// Starts a session, in which all three streams are /dev/null.
pub fn detach(wants_terminal: bool) -> Result<Option<Pty>, Refusal> {
    // The caller's terminal is no longer /dev/tty.
    rustix::process::setsid().step(Control::Processes, "start a session")?;
    silence()?;
    (wants_terminal.then(open_terminal).transpose()).step(PRIVILEGES, "open a terminal")
}

pub fn silence() -> Result<(), Refusal> {
    let null = files::open(CWD, "/dev/null", OFlags::RDWR).step(PRIVILEGES, "open /dev/null")?;
    replace([null.as_fd(); 3])
}

pub fn replace([input, output, error]: [BorrowedFd<'_>; 3]) -> Result<(), Refusal> {
    (dup2_stdin(input)
        .and(dup2_stdout(output))
        .and(dup2_stderr(error)))
    .step(PRIVILEGES, "replace a standard stream")?;
    let inode = |fd| {
        rustix::fs::fstat(fd)
            .ok()
            .map(|stat| (stat.st_dev, stat.st_ino))
    };
    let pairs = [(input, stdin()), (output, stdout()), (error, stderr())];
    let is_replaced = |(wanted, own)| inode(wanted).is_some_and(|it| Some(it) == inode(own));
    confirm(
        PRIVILEGES,
        pairs.into_iter().all(is_replaced),
        "a standard stream is still the caller's",
    )
}

fn open_terminal() -> io::Result<Pty> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    Ok(Pty { master, slave })
}
