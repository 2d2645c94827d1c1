//! The socket between the supervisor and init. Each takes its closing as the other's death.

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

use crate::guard::Event;
use crate::refusal::{Finding, Refusal};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_DESCRIPTORS: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    /// The uid and gid maps are written.
    Mapped,
    /// Carries the files through which to enter the run's v1 cgroups.
    Join {
        limits_tasks: bool,
    },
    /// The findings are accepted.
    Start,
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

pub fn pair() -> io::Result<(SupervisorEnd, InitEnd)> {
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
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if bytes.len() > MAX_MESSAGE_BYTES
            || !(descriptors.is_empty()
                || control.push(SendAncillaryMessage::ScmRights(descriptors)))
        {
            return Err(Errno::MSGSIZE.into());
        }
        let parts = [IoSlice::new(&bytes)];
        rustix::net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// `None` once the other side is gone.
    pub fn receive(&self) -> io::Result<Option<(In, Vec<OwnedFd>)>> {
        // Asking for the length first spares a large buffer, whose pages would each be a fault.
        let peek = || rustix::net::recv(&self.0, &mut [0; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
        let length = match peek() {
            // The peer left a message unread. What it sent before it went is still there.
            Err(Errno::CONNRESET) => peek()?.1,
            peeked => peeked?.1,
        };
        if length == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; length.min(MAX_MESSAGE_BYTES)];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        loop {
            let parts = &mut [IoSliceMut::new(&mut bytes)];
            match rustix::net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::CONNRESET) => {}
                received => break received.map(drop)?,
            }
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        Ok(Some((serde_json::from_slice(&bytes)?, descriptors)))
    }
}

impl<Out, In> AsFd for End<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
