//! What every kind of socket needs to answer a call.

use std::os::fd::OwnedFd;

use fumehood_sys::notify::{Answer, Call, Listener};
use fumehood_sys::tree::Tree;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::judge::Judge;

pub struct Context<'a> {
    pub judge: &'a Judge,
    pub caller: &'a Caller<'a>,
    pub tree: &'a Tree,
    pub listener: &'a Listener,
    pub call: &'a Call,
}

/// The guard must never wait. `None` if the caller would have.
pub(super) fn connect_without_waiting(
    socket: &OwnedFd,
    connect: impl Fn() -> Result<()>,
) -> Result<Option<Answer>> {
    let flags = rustix::fs::fcntl_getfl(socket)?;
    rustix::fs::fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
    // Over loopback a connection is as a rule complete by the second look.
    let connected = connect().or_else(|errno| {
        if errno == Errno::INPROGRESS {
            connect()
        } else {
            Err(errno)
        }
    });
    rustix::fs::fcntl_setfl(socket, flags)?;
    match connected {
        Ok(()) | Err(Errno::ISCONN) => Ok(Some(Answer::Done)),
        Err(Errno::ALREADY | Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) => Ok(None),
        Err(Errno::ALREADY) => Err(Errno::INPROGRESS),
        Err(errno) => Err(errno),
    }
}
