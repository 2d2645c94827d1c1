//! The socket between the gate and init. Only a process in a namespace can make sockets of it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::Mutex;

/// The most that the kernel passes in one message.
const MAX_SOCKETS: usize = 253;
const MAX_NOTE_BYTES: usize = 64;
const BATCH: usize = 8;

/// The gate's end, and init's.
pub fn link() -> io::Result<(OwnedFd, OwnedFd)> {
    let (gate, init) = Socket::pair(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    Ok((gate.into(), init.into()))
}

pub fn send(link: BorrowedFd<'_>, sockets: &[Socket]) -> io::Result<()> {
    send_with(link, &[0], sockets)
}

pub fn send_with(link: BorrowedFd<'_>, note: &[u8], sockets: &[Socket]) -> io::Result<()> {
    let descriptors = Vec::from_iter(sockets.iter().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !(descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(&descriptors))) {
        return Err(rustix::io::Errno::MSGSIZE.into());
    }
    rustix::net::sendmsg(
        link,
        &[IoSlice::new(note)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

pub fn receive(link: BorrowedFd<'_>) -> io::Result<Vec<Socket>> {
    receive_with(link).map(|(_, sockets)| sockets)
}

/// The note is empty once the other side is gone.
pub fn receive_with(link: BorrowedFd<'_>) -> io::Result<(Vec<u8>, Vec<Socket>)> {
    let mut note = vec![0; MAX_NOTE_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let length =
        rustix::net::recvmsg(link, &mut [IoSliceMut::new(&mut note)], &mut control, flags)?.bytes;
    note.truncate(length);
    let mut sockets = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            sockets.extend(rights.map(Socket::from));
        }
    }
    Ok((note, sockets))
}

/// Init's part, once `link` is readable: answers a request for TCP sockets. Returns whether the
/// gate is still there.
pub fn supply(link: BorrowedFd<'_>) -> bool {
    let mut is_v6 = [0];
    if rustix::io::read(link, &mut is_v6) != Ok(1) {
        return false;
    }
    let domain = if is_v6 == [1] {
        Domain::IPV6
    } else {
        Domain::IPV4
    };
    let sockets = (0..BATCH).flat_map(|_| Socket::new(domain, Type::STREAM.nonblocking(), None));
    // Each request gets its answer, if only an empty one.
    (send(link, &Vec::from_iter(sockets)).or_else(|_| send(link, &[]))).is_ok()
}

/// The gate's part.
pub struct Supply {
    link: UnixDatagram,
    /// Unused sockets, of IPv4 and of IPv6.
    stock: Mutex<(Vec<Socket>, Vec<Socket>)>,
}

impl Supply {
    pub fn new(link: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            link: UnixDatagram::from_std(link.into())?,
            stock: Mutex::default(),
        })
    }

    /// A new TCP socket of the sandbox's namespace, of the same IP version as `address`.
    pub async fn socket_for(&self, address: IpAddr) -> io::Result<Socket> {
        let (v4, v6) = &mut *self.stock.lock().await;
        let stock = if address.is_ipv6() { v6 } else { v4 };
        if stock.is_empty() {
            rustix::net::send(&self.link, &[address.is_ipv6().into()], SendFlags::NOSIGNAL)?;
            *stock = (self
                .link
                .async_io(Interest::READABLE, || receive(self.link.as_fd())))
            .await?;
        }
        stock
            .pop()
            .ok_or_else(|| io::Error::other("init could make no socket"))
    }
}
