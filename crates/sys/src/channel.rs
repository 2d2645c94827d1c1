//! Typed sockets between processes. Each end takes the other's closing as its death.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A longer message goes in a memory file, which is sent as its last descriptor.
const MAX_INLINE_BYTES: usize = 64 << 10;
const IN_A_FILE: &[u8] = b"\0";
const MAX_MESSAGE_BYTES: u64 = 256 << 20;
const MAX_DESCRIPTORS: usize = 24;

thread_local! {
    /// Those of the message that this thread is writing or reading, which has their places in the list.
    static OUTGOING: RefCell<Vec<RawFd>> = const { RefCell::new(Vec::new()) };
    static INCOMING: RefCell<Vec<Option<OwnedFd>>> = const { RefCell::new(Vec::new()) };
}

/// A descriptor that travels as a field of a message.
#[derive(Debug)]
pub struct Fd(pub OwnedFd);

impl Fd {
    pub fn copy_of(descriptor: impl AsFd) -> io::Result<Self> {
        descriptor.as_fd().try_clone_to_owned().map(Self)
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = OUTGOING.with_borrow_mut(|list| {
            list.push(self.0.as_raw_fd());
            list.len() - 1
        });
        place.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let place = usize::deserialize(deserializer)?;
        let taken = INCOMING.with_borrow_mut(|list| list.get_mut(place)?.take());
        (taken.map(Self)).ok_or_else(|| D::Error::custom("a descriptor did not arrive"))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct End<Out, In> {
    socket: Fd,
    #[serde(skip)]
    kinds: PhantomData<fn(Out) -> In>,
}

pub fn pair<There, Back>() -> io::Result<(End<There, Back>, End<Back, There>)> {
    let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
    let (near, far) = rustix::net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
    Ok((near.into(), far.into()))
}

impl<Out: Serialize, In: DeserializeOwned> End<Out, In> {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(self.socket.0.try_clone()?.into())
    }

    /// The other end reads this as a closing, and can still answer.
    pub fn stop_sending(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(self, Shutdown::Write)?)
    }

    /// Also wakes a thread that is receiving.
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(self, Shutdown::Both);
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        OUTGOING.take();
        let bytes = serde_json::to_vec(message)?;
        // SAFETY: the list was empty, so each number is that of an `Fd` that was reached from
        // `message`, which stays borrowed until this returns.
        let borrow = |number| unsafe { BorrowedFd::borrow_raw(number) };
        let mut descriptors = Vec::from_iter(OUTGOING.take().into_iter().map(borrow));
        if bytes.len() <= MAX_INLINE_BYTES {
            return send_bytes(self, &bytes, &descriptors);
        }
        let mut file = File::from(rustix::fs::memfd_create("message", MemfdFlags::CLOEXEC)?);
        file.write_all(&bytes).and_then(|()| file.rewind())?;
        descriptors.push(file.as_fd());
        send_bytes(self, IN_A_FILE, &descriptors)
    }

    /// `None` once the other side is gone.
    pub fn receive(&self) -> io::Result<Option<In>> {
        // Asking for the length first spares a large buffer, whose pages would each be a fault.
        let flags = RecvFlags::PEEK | RecvFlags::TRUNC;
        let peek = || retry_on_intr(|| rustix::net::recv(self, &mut [0; 0], flags));
        let length = match peek() {
            // The peer left a message unread. What it sent before it went is still there.
            Err(Errno::CONNRESET) => peek()?.1,
            peeked => peeked?.1,
        };
        if length == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; length.min(MAX_INLINE_BYTES)];
        let mut descriptors = receive_bytes(self, &mut bytes)?;
        if bytes == IN_A_FILE {
            let file = File::from(descriptors.pop().ok_or(Errno::BADMSG)?);
            bytes.clear();
            file.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes)?;
        }
        INCOMING.set(descriptors.into_iter().map(Some).collect());
        let message = serde_json::from_slice(&bytes);
        INCOMING.take();
        Ok(Some(message?))
    }
}

impl<Out, In> From<OwnedFd> for End<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self {
            socket: Fd(socket),
            kinds: PhantomData,
        }
    }
}

impl<Out, In> From<End<Out, In>> for OwnedFd {
    fn from(end: End<Out, In>) -> Self {
        end.socket.0
    }
}

impl<Out, In> AsFd for End<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub fn send_bytes(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !(descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors))) {
        return Err(Errno::MSGSIZE.into());
    }
    let parts = [IoSlice::new(bytes)];
    retry_on_intr(|| rustix::net::sendmsg(&socket, &parts, &mut control, SendFlags::NOSIGNAL))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_any_length_arrives_with_each_descriptor_in_its_field() {
        for length in [0, MAX_INLINE_BYTES * 3] {
            let (near, far) = pair::<(Fd, String, Option<Fd>), ()>().unwrap();
            let (reader, writer) = io::pipe().unwrap();
            let text = "é".repeat(length);
            (near.send(&(Fd(writer.into()), text.clone(), Some(Fd(reader.into()))))).unwrap();
            drop(near);
            let (writer, arrived, reader) = far.receive().unwrap().unwrap();
            File::from(writer.0).write_all(b"x").unwrap();
            let read = io::read_to_string(File::from(reader.unwrap().0)).unwrap();
            assert!(read == "x" && arrived == text && far.receive().unwrap().is_none());
        }
    }
}
