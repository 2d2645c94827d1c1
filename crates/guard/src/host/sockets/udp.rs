//! UDP between the command's own processes. Each socket is one end of a Unix socket pair, and the guard
//! carries datagrams from one pair to another. The ports exist only here, so nothing can leave or come in.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use fumehood_sys::notify::{Answer, Call};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{RecvFlags, SendFlags};
use syscalls::Sysno;

use super::address::{self, is_local};
use super::message::{MAX_DATAGRAM_BYTES, Message};
use crate::caller::Caller;

const EPHEMERAL_PORTS: std::ops::RangeInclusive<u16> = 32768..=60999;
/// The kernel then restarts the call or fails it, as the signal's handler asks.
const ERESTARTSYS: i32 = 512;
const MAX_QUEUED: usize = 1024;
/// How often a call that waits is looked at for a signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Socket {
    /// A copy of the command's end.
    near: OwnedFd,
    pub far: OwnedFd,
    /// With port 0 until it is bound.
    local: SocketAddr,
    peer: Option<SocketAddr>,
    is_v6_only: bool,
    /// The source and the length of each datagram that is in the pair.
    queued: VecDeque<(SocketAddr, u64)>,
    was_refused: bool,
}

/// By inode.
#[derive(Default)]
pub struct Switch {
    sockets: HashMap<u64, Socket>,
    /// By thread: its call, when that began, and when it was last looked at.
    waits: HashMap<i32, (Call, Instant, Instant)>,
    last_port: u16,
}

fn loopback_like(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    }
}

impl Socket {
    fn hears(&self, destination: SocketAddr) -> bool {
        let (own, wanted) = (
            self.local.ip().to_canonical(),
            destination.ip().to_canonical(),
        );
        let is_any = own.is_unspecified()
            && (own.is_ipv4() == wanted.is_ipv4() || (own.is_ipv6() && !self.is_v6_only));
        self.local.port() == destination.port() && (own == wanted || is_any)
    }

    /// An address in the form of this socket's family.
    fn spell(&self, address: SocketAddr) -> SocketAddr {
        match address.ip().to_canonical() {
            IpAddr::V4(own) if self.local.is_ipv6() => {
                (own.to_ipv6_mapped(), address.port()).into()
            }
            own => (own, address.port()).into(),
        }
    }

    fn source_for(&self, destination: SocketAddr) -> SocketAddr {
        let own = Some(self.local.ip()).filter(|it| !it.to_canonical().is_unspecified());
        (
            own.unwrap_or(loopback_like(destination.ip())),
            self.local.port(),
        )
            .into()
    }

    /// A call that asks for no address reads without the guard.
    fn forget_what_was_read(&mut self) -> Result<()> {
        let (held, mut listed) = (
            rustix::io::ioctl_fionread(&self.near)?,
            self.queued.iter().map(|it| it.1).sum::<u64>(),
        );
        let is_empty = !fumehood_sys::files::is_readable(&self.near);
        while (listed > held || is_empty)
            && let Some((_, length)) = self.queued.pop_front()
        {
            listed -= length;
        }
        Ok(())
    }
}

impl Switch {
    pub fn add(&mut self, inode: u64, near: OwnedFd, far: OwnedFd, is_v6: bool) {
        let any: IpAddr = if is_v6 {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let socket = Socket {
            near,
            far,
            local: (any, 0).into(),
            peer: None,
            is_v6_only: false,
            queued: VecDeque::new(),
            was_refused: false,
        };
        self.sockets.insert(inode, socket);
    }

    pub fn has(&self, inode: u64) -> bool {
        self.sockets.contains_key(&inode)
    }

    pub fn take(&mut self, inode: u64) -> Option<Socket> {
        self.sockets.remove(&inode)
    }

    pub fn keep_only(&mut self, inodes: &HashSet<u64>) {
        self.sockets.retain(|inode, _| inodes.contains(inode));
        self.waits
            .retain(|_, (_, _, seen)| seen.elapsed() < 50 * SIGNAL_INTERVAL);
    }

    pub fn serves(&self, destination: SocketAddr) -> bool {
        self.sockets.values().any(|it| it.hears(destination))
    }

    fn get(&mut self, inode: u64) -> Result<&mut Socket> {
        self.sockets.get_mut(&inode).ok_or(Errno::BADF)
    }

    pub fn bind(&mut self, inode: u64, mut wanted: SocketAddr) -> Result<()> {
        if !is_local(wanted.ip()) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        if wanted.port() == 0 {
            let taken = HashSet::<u16>::from_iter(self.sockets.values().map(|it| it.local.port()));
            let later = EPHEMERAL_PORTS.skip_while(|port| *port <= self.last_port);
            let free = later
                .chain(EPHEMERAL_PORTS)
                .find(|port| !taken.contains(port));
            self.last_port = free.ok_or(Errno::ADDRINUSE)?;
            wanted.set_port(self.last_port);
        }
        let overlaps = |it: &Socket| {
            it.hears(wanted)
                || (it.local.port() == wanted.port()
                    && wanted.ip().is_unspecified()
                    && it.local.is_ipv4() == wanted.is_ipv4())
        };
        if self.sockets.values().any(overlaps) {
            return Err(Errno::ADDRINUSE);
        }
        let socket = self.get(inode)?;
        (socket.local.port() == 0)
            .then_some(())
            .ok_or(Errno::INVAL)?;
        socket.local = socket.spell(wanted);
        Ok(())
    }

    fn bind_if_need_be(&mut self, inode: u64) -> Result<()> {
        match self.get(inode)?.local {
            any if any.port() == 0 => self.bind(inode, any),
            _ => Ok(()),
        }
    }

    /// `None` undoes it.
    pub fn connect(&mut self, inode: u64, peer: Option<SocketAddr>) -> Result<()> {
        if peer.is_some_and(|it| !is_local(it.ip())) {
            return Err(Errno::NETUNREACH);
        }
        self.bind_if_need_be(inode)?;
        self.get(inode)?.peer = peer;
        Ok(())
    }

    pub fn send(
        &mut self,
        inode: u64,
        message: &Message<'_>,
        destination: Option<SocketAddr>,
    ) -> Result<Answer> {
        self.bind_if_need_be(inode)?;
        let (sender, datagram) = (self.get(inode)?, message.gather()?);
        if std::mem::take(&mut sender.was_refused) {
            return Err(Errno::CONNREFUSED);
        }
        let mut destination = destination.or(sender.peer).ok_or(Errno::DESTADDRREQ)?;
        if destination.ip().to_canonical().is_unspecified() {
            destination.set_ip(loopback_like(destination.ip()));
        }
        let source = sender.source_for(destination);
        let takes = |it: &&mut Socket| {
            it.hears(destination) && it.peer.is_none_or(|it| it.port() == source.port())
        };
        if let Some(receiver) = self.sockets.values_mut().find(takes) {
            receiver.forget_what_was_read()?;
            // As on a network, one that finds the buffer full is lost.
            if receiver.queued.len() < MAX_QUEUED
                && rustix::net::send(
                    &receiver.far,
                    &datagram,
                    SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
                )
                .is_ok()
            {
                receiver
                    .queued
                    .push_back((receiver.spell(source), datagram.len() as u64));
            }
        } else {
            let sender = self.get(inode)?;
            sender.was_refused = sender.peer.is_some();
        }
        message.done(datagram.len())
    }

    /// `None` if the call has to wait.
    pub fn receive(
        &mut self,
        caller: &Caller<'_>,
        inode: u64,
        message: &Message<'_>,
    ) -> Result<Option<Answer>> {
        let socket = self.get(inode)?;
        if std::mem::take(&mut socket.was_refused) {
            return Err(Errno::CONNREFUSED);
        }
        if !message.has_name() {
            return Ok(Some(Answer::Continue));
        }
        socket.forget_what_was_read()?;
        let Some(&(source, _)) = socket.queued.front() else {
            // It has been shut down.
            if fumehood_sys::files::is_readable(&socket.near) {
                return Ok(Some(Answer::Continue));
            }
            let may_wait = !message.flags.contains(RecvFlags::DONTWAIT)
                && !rustix::fs::fcntl_getfl(&socket.near)?.contains(OFlags::NONBLOCK);
            let timeout = sockopt::socket_timeout(&socket.near, Timeout::Recv)?;
            return if may_wait {
                self.wait(caller, timeout).map(|()| None)
            } else {
                Err(Errno::AGAIN)
            };
        };
        let (mut datagram, peeks) = (
            vec![0; MAX_DATAGRAM_BYTES as usize],
            message.flags & RecvFlags::PEEK,
        );
        let (length, _) =
            rustix::net::recv(&socket.near, &mut datagram, peeks | RecvFlags::DONTWAIT)?;
        datagram.truncate(length);
        if peeks.is_empty() {
            socket.queued.pop_front();
        }
        message.scatter(&datagram, source).map(Some)
    }

    /// Only a signal that kills ends a call that the guard has taken, so the guard ends it for the others.
    fn wait(&mut self, caller: &Caller<'_>, timeout: Option<Duration>) -> Result<()> {
        let fresh = (*caller.call, Instant::now(), Instant::now());
        let wait = self.waits.entry(caller.thread).or_insert(fresh);
        if wait.0 != *caller.call {
            *wait = fresh;
        }
        let (_, began, seen) = wait;
        if timeout.is_some_and(|most| began.elapsed() >= most) {
            return Err(Errno::AGAIN);
        }
        if seen.elapsed() >= SIGNAL_INTERVAL {
            *seen = Instant::now();
            if caller.has_a_signal() {
                return Err(if timeout.is_some() {
                    Errno::INTR
                } else {
                    Errno::from_raw_os_error(ERESTARTSYS)
                });
            }
        }
        Ok(())
    }

    /// The calls that ask about a socket, or set an option.
    pub fn describe(&mut self, caller: &Caller<'_>, inode: u64, call: Sysno) -> Result<Answer> {
        let (socket, [_, second, third, fourth, fifth, _]) =
            (self.get(inode)?, caller.call.arguments);
        let family = if socket.local.is_ipv6() {
            libc::AF_INET6
        } else {
            libc::AF_INET
        };
        let value = match (call, second as i32, third as i32) {
            (Sysno::getsockname, ..) => {
                let own = socket
                    .peer
                    .map_or(socket.local, |peer| socket.spell(socket.source_for(peer)));
                return address::answer_with(caller, own, second, third);
            }
            (Sysno::getpeername, ..) => {
                return address::answer_with(
                    caller,
                    socket.spell(socket.peer.ok_or(Errno::NOTCONN)?),
                    second,
                    third,
                );
            }
            (Sysno::setsockopt, libc::IPPROTO_IPV6, libc::IPV6_V6ONLY) => {
                socket.is_v6_only = caller.bytes(fourth, size_of::<i32>())? != [0; 4];
                return Ok(Answer::Done);
            }
            (Sysno::getsockopt, libc::SOL_SOCKET, libc::SO_TYPE) => libc::SOCK_DGRAM,
            (Sysno::getsockopt, libc::SOL_SOCKET, libc::SO_PROTOCOL) => libc::IPPROTO_UDP,
            (Sysno::getsockopt, libc::SOL_SOCKET, libc::SO_DOMAIN) => family,
            (Sysno::getsockopt, libc::IPPROTO_IPV6, libc::IPV6_V6ONLY) => socket.is_v6_only.into(),
            (Sysno::setsockopt, libc::SOL_SOCKET, libc::SO_REUSEPORT) => return Ok(Answer::Done),
            (_, libc::SOL_SOCKET, _) => return Ok(Answer::Continue),
            // Segmentation would change what arrives. The options of IP mean nothing on loopback.
            (_, libc::IPPROTO_UDP, _) => return Err(Errno::NOPROTOOPT),
            (Sysno::setsockopt, ..) => return Ok(Answer::Done),
            _ => 0,
        };
        address::answer_with_bytes(caller, &value.to_ne_bytes(), fourth, fifth)
    }
}
