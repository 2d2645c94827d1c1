//! Replaces init's standard streams, which are still the caller's, with the command's.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::Control;
use rustix::fs::{CWD, OFlags};
use rustix::pty::OpenptFlags;

use crate::refusal::{Refusal, Step, confirm};
use crate::sys::files;

/// What one standard stream is inside.
pub enum Stream {
    Descriptor(OwnedFd),
    Terminal,
    Null,
}

impl Stream {
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Descriptor(descriptor) => Some(descriptor.as_fd()),
            Self::Terminal | Self::Null => None,
        }
    }
}

/// Returns both sides of the sandbox's own terminal, the master first, if a stream wants one.
pub fn adopt(streams: [Stream; 3]) -> Result<Option<(OwnedFd, OwnedFd)>, Refusal> {
    let control = Control::Privileges;
    // The caller's terminal is no longer /dev/tty.
    rustix::process::setsid().step(Control::Processes, "start a session")?;
    let wants_terminal = streams
        .iter()
        .any(|stream| matches!(stream, Stream::Terminal));
    let terminal = wants_terminal
        .then(open_terminal)
        .transpose()
        .step(control, "open a terminal")?;
    let places = [
        (
            rustix::stdio::stdin(),
            rustix::stdio::dup2_stdin as fn(OwnedFd) -> _,
        ),
        (rustix::stdio::stdout(), rustix::stdio::dup2_stdout),
        (rustix::stdio::stderr(), rustix::stdio::dup2_stderr),
    ];
    let file = |fd: BorrowedFd<'_>| {
        rustix::fs::fstat(fd)
            .ok()
            .map(|stat| (stat.st_dev, stat.st_ino))
    };
    for (stream, (place, replace)) in streams.into_iter().zip(places) {
        let source = match (stream, &terminal) {
            (Stream::Descriptor(descriptor), _) => Ok(descriptor),
            (Stream::Terminal, Some((_, inside))) => inside.try_clone(),
            _ => files::open(CWD, "/dev/null", OFlags::RDWR),
        };
        let source = source.step(control, "open a standard stream")?;
        let wanted = file(source.as_fd());
        replace(source).step(control, "replace a standard stream")?;
        confirm(
            control,
            wanted.is_some() && file(place) == wanted,
            "a standard stream is still the caller's",
        )?;
    }
    Ok(terminal)
}

/// Lets go of the command's output, so that its readers see the end.
pub fn close() -> io::Result<()> {
    rustix::stdio::dup2_stdout(rustix::stdio::stdin())?;
    Ok(rustix::stdio::dup2_stderr(rustix::stdio::stdin())?)
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let inside = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    rustix::process::ioctl_tiocsctty(&inside)?;
    Ok((master, inside))
}
