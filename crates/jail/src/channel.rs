//! Typed sockets, first of all that between the supervisor and init. Each end takes the other's
//! closing as its death.

use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::Denial;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::desk::Fetched;
use crate::guard::Event;
use crate::refusal::{Finding, Refusal};
use crate::sys::process::Used;

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_DESCRIPTORS: usize = 24;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    /// The uid and gid maps are written.
    Mapped,
    /// Carries the files through which to enter the run's v1 cgroups.
    Join {
        limits_tasks: bool,
    },
    /// The findings are accepted. Carries the parcel, if the sandbox was made ahead, and then the
    /// socket of the template's fork that is to be the command.
    Start {
        fork: Option<i32>,
    },
    Signal(i32),
    Pause,
    Resume,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    Failed(Refusal),
    /// The host allows this backend.
    Built,
    /// Carries the sandbox's own /proc and scratch, if it has mounts, and its terminal, if any.
    Ready(Vec<Finding>),
    /// What a template's fork must take on. Carries init's namespaces, its three streams and its
    /// Landlock rules, if any.
    Walls {
        limits: Vec<(u32, u64)>,
    },
    Fetched(Fetched),
    /// The tree has ended, and init has closed its streams.
    Settled(Used),
    Denied(Denial),
    Guarded(Event),
    Stopped {
        signal: i32,
    },
    Exited {
        code: i32,
    },
    Signaled {
        signal: i32,
    },
}

pub struct End<Out, In>(OwnedFd, PhantomData<fn(Out) -> In>);

pub type SupervisorEnd = End<ToInit, FromInit>;
pub type InitEnd = End<FromInit, ToInit>;

pub fn pair<There, Back>() -> io::Result<(End<There, Back>, End<Back, There>)> {
    let (near, far) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    Ok((End(near, PhantomData), End(far, PhantomData)))
}

impl<Out: Serialize, In: DeserializeOwned> End<Out, In> {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.try_clone()?, PhantomData))
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &Out, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        send_bytes(&self.0, &serde_json::to_vec(message)?, descriptors)
    }

    /// `None` once the other side is gone.
    pub fn receive(&self) -> io::Result<Option<(In, Vec<OwnedFd>)>> {
        // Asking for the length first spares a large buffer, whose pages would each be a fault.
        let flags = RecvFlags::PEEK | RecvFlags::TRUNC;
        let peek = || rustix::io::retry_on_intr(|| rustix::net::recv(&self.0, &mut [0; 0], flags));
        let length = match peek() {
            // The peer left a message unread. What it sent before it went is still there.
            Err(Errno::CONNRESET) => peek()?.1,
            peeked => peeked?.1,
        };
        if length == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; length.min(MAX_MESSAGE_BYTES)];
        let descriptors = receive_bytes(&self.0, &mut bytes)?;
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }
}

impl<Out, In> From<OwnedFd> for End<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self(socket, PhantomData)
    }
}

impl<Out, In> AsFd for End<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn send_bytes(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if bytes.len() > MAX_MESSAGE_BYTES
        || !(descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors)))
    {
        return Err(Errno::MSGSIZE.into());
    }
    let parts = [IoSlice::new(bytes)];
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(&socket, &parts, &mut control, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

/// Returns the descriptors that came with the bytes.
pub fn receive_bytes(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    loop {
        let parts = &mut [IoSliceMut::new(bytes)];
        match rustix::net::recvmsg(&socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::CONNRESET | Errno::INTR) => {}
            received => break received.map(drop)?,
        }
    }
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok(descriptors)
}
