//! TCP. The command's servers are on the host's loopback, and all else goes through the gate.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use fumehood_policy::Network;
use rustix::io::{Errno, Result};
use rustix::net::sockopt;

use super::connect_without_waiting;
use crate::guard::Event;
use crate::guard::judge::Judge;
use crate::sys::net;
use crate::sys::notify::Answer;

/// The command's servers hear only a SYN with this many hops left, and only its clients send such.
const OWN_HOPS: u8 = 255;
const LISTENING: &str = "0A";

pub struct Ports {
    published: BTreeSet<u16>,
    host_ports: BTreeSet<u16>,
    is_learning: bool,
    /// The inodes of the listeners that the command has had on each port.
    listeners: HashMap<u16, HashSet<u64>>,
    /// Where connections for the gate are accepted.
    door: Option<TcpListener>,
}

pub fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    rustix::net::getsockname(socket)?.try_into()
}

fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
}

/// The loopback address that `socket` can use in place of every address.
fn loopback_for(socket: &OwnedFd, wanted: SocketAddr) -> Result<SocketAddr> {
    let address: IpAddr = match wanted.ip() {
        address if !address.to_canonical().is_unspecified() => address,
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(_) if sockopt::ipv6_v6only(socket)? => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
    };
    Ok((address, wanted.port()).into())
}

impl Ports {
    pub fn new(network: &Network) -> Self {
        let numbers =
            |ports: &BTreeSet<std::num::NonZeroU16>| ports.iter().map(|port| port.get()).collect();
        Self {
            published: numbers(&network.publish),
            host_ports: numbers(&network.host_ports),
            is_learning: network.learning,
            listeners: HashMap::new(),
            door: None,
        }
    }

    pub fn bind(&self, socket: &OwnedFd, wanted: SocketAddr) -> Result<()> {
        if !is_local(wanted.ip()) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        rustix::net::bind(socket, &loopback_for(socket, wanted)?)
    }

    pub fn listen(&mut self, socket: &OwnedFd, inode: u64, backlog: i32) -> Result<()> {
        if local_address(socket)?.port() == 0 {
            self.bind(socket, local_address(socket)?)?;
        }
        let bound = local_address(socket)?;
        if !bound.ip().to_canonical().is_loopback() {
            return Err(Errno::INVAL);
        }
        // Sharing a port with a server of the host would take some of its clients.
        if listeners_on(bound.port())?
            .iter()
            .any(|other| !self.is_own(bound.port(), *other))
        {
            return Err(Errno::ADDRINUSE);
        }
        if !self.published.contains(&bound.port()) {
            net::require_hops(socket.as_fd(), OWN_HOPS)?;
        }
        rustix::net::listen(socket, backlog)?;
        self.listeners
            .entry(bound.port())
            .or_default()
            .insert(inode);
        Ok(())
    }

    fn is_own(&self, port: u16, inode: u64) -> bool {
        self.listeners
            .get(&port)
            .is_some_and(|own| own.contains(&inode))
    }

    /// The command may have closed its listener, and a host's program taken the port since.
    fn is_served_from_inside(&self, port: u16) -> Result<bool> {
        if !self.listeners.contains_key(&port) {
            return Ok(false);
        }
        let listeners = listeners_on(port)?;
        Ok(!listeners.is_empty() && listeners.iter().all(|inode| self.is_own(port, *inode)))
    }

    pub fn connect(
        &mut self,
        judge: &Judge,
        link: Option<&OwnedFd>,
        socket: &OwnedFd,
        destination: SocketAddr,
    ) -> Result<Option<Answer>> {
        let port = destination.port();
        if !is_local(destination.ip()) {
            return self.connect_to_gate(link.ok_or(Errno::NETUNREACH)?, socket, destination);
        }
        let destination = loopback_for(socket, destination)?;
        if self.is_served_from_inside(port)? {
            sockopt::set_ip_ttl(socket, OWN_HOPS.into())?;
            if destination.is_ipv6() {
                sockopt::set_ipv6_unicast_hops(socket, Some(OWN_HOPS))?;
            }
            return connect_without_waiting(socket, || rustix::net::connect(socket, &destination));
        }
        match link {
            Some(link) if self.host_ports.contains(&port) => {
                return self.connect_to_gate(link, socket, destination);
            }
            _ if self.is_learning && !self.published.contains(&port) => {
                judge.report(Event::HostPort(port))
            }
            _ => {}
        }
        Err(Errno::CONNREFUSED)
    }

    /// Connects `socket` to a door on loopback, and gives the gate the other end.
    fn connect_to_gate(
        &mut self,
        link: &OwnedFd,
        socket: &OwnedFd,
        destination: SocketAddr,
    ) -> Result<Option<Answer>> {
        let errno =
            |error: std::io::Error| Errno::from_io_error(&error).unwrap_or(Errno::NETUNREACH);
        let door = match &mut self.door {
            Some(door) => door,
            unmade => {
                let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(errno)?;
                door.set_nonblocking(true).map_err(errno)?;
                unmade.insert(door)
            }
        };
        let mut place = door.local_addr().map_err(errno)?;
        if destination.is_ipv6() {
            let _ = sockopt::set_ipv6_v6only(socket, false);
            place.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        let Some(connected) =
            connect_without_waiting(socket, || rustix::net::connect(socket, &place)).or_else(
                |errno| {
                    if errno == Errno::INPROGRESS {
                        Ok(None)
                    } else {
                        Err(errno)
                    }
                },
            )?
        else {
            return Ok(None);
        };
        let own = local_address(socket)?;
        // Any program of the host could have knocked too.
        let accepted = std::iter::from_fn(|| door.accept().ok())
            .find(|(_, peer)| (peer.ip(), peer.port()) == (own.ip().to_canonical(), own.port()));
        let Some((far_end, _)) = accepted else {
            return Ok(None);
        };
        match fumehood_egress::handover::connection(link.as_fd(), far_end.into(), destination) {
            Ok(true) => Ok(Some(connected)),
            _ => {
                let _ = rustix::net::connect_unspec(socket);
                Err(Errno::CONNREFUSED)
            }
        }
    }
}

/// The inodes of all the host's TCP listeners on `port`.
fn listeners_on(port: u16) -> Result<Vec<u64>> {
    let (wanted, mut inodes) = (format!(":{port:04X}"), Vec::new());
    for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let file = match std::fs::File::open(table) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && table.ends_with('6') => {
                continue;
            }
            opened => opened.map_err(|_| Errno::IO)?,
        };
        // Listeners come first, and a busy host has a great many connections after them.
        for line in BufReader::new(file).lines().skip(1) {
            let line = line.map_err(|_| Errno::IO)?;
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] =
                Vec::from_iter(line.split_whitespace())[..]
            else {
                break;
            };
            if local.ends_with(&wanted) {
                inodes.push(inode.parse().map_err(|_| Errno::IO)?);
            }
        }
    }
    Ok(inodes)
}
