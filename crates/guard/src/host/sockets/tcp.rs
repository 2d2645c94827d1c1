//! TCP. The command's servers are on loopback, and all else goes through the gate.
//!
//! A server that is not published gets an address of 127.0.0.0/8 that is this run's alone, whatever
//! it asked for. So it cannot pose as a server on the host's `localhost`, and runs can share a port.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use fumehood_policy::{Denial, Network};
use rustix::io::{Errno, Result};
use rustix::net::sockopt;

use super::address::is_local;
use super::call::connect_without_waiting;
use super::listeners;
use crate::Event;
use crate::judge::Judge;
use fumehood_sys::notify::Answer;

/// Each is followed by room for every pid. The second stands in for `::1`.
const OWN_RANGES: [Ipv4Addr; 2] = [Ipv4Addr::new(127, 64, 0, 0), Ipv4Addr::new(127, 128, 0, 0)];
/// The same for the gate's listener. On 127.0.0.1 it could take the port of a host's server that is on `::1`.
const GATE_RANGE: Ipv4Addr = Ipv4Addr::new(127, 192, 0, 0);

fn own_address_in(range: Ipv4Addr) -> Ipv4Addr {
    Ipv4Addr::from(range.to_bits() + std::process::id())
}

pub struct Ports {
    /// The host's port for each of the command's.
    published: HashMap<u16, u16>,
    host_ports: BTreeSet<u16>,
    /// By inode.
    bound: HashMap<u64, Bound>,
    /// Those on which the command has listened, each with the real one.
    served: HashMap<u16, u16>,
    /// Where connections for the gate are accepted.
    gate_listener: Option<TcpListener>,
}

struct Bound {
    asked: SocketAddr,
    hears_v4: bool,
    hears_v6: bool,
}

pub fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    rustix::net::getsockname(socket)?.try_into()
}

/// `address`, for a socket of the same family as `like`.
fn fit(socket: &OwnedFd, address: IpAddr, like: SocketAddr) -> Result<SocketAddr> {
    let address = match address {
        IpAddr::V4(address) if like.is_ipv6() => {
            if sockopt::ipv6_v6only(socket)? {
                sockopt::set_ipv6_v6only(socket, false)?;
            }
            address.to_ipv6_mapped().into()
        }
        address => address,
    };
    Ok((address, like.port()).into())
}

impl Ports {
    pub fn new(network: &Network) -> Self {
        let published = network.publish.iter();
        Self {
            published: published
                .map(|it| (it.inside.get(), it.host.get()))
                .collect(),
            host_ports: network.host_ports.iter().map(|port| port.get()).collect(),
            bound: HashMap::new(),
            served: HashMap::new(),
            gate_listener: None,
        }
    }

    pub fn address_asked_for(&self, inode: u64) -> Option<SocketAddr> {
        self.bound.get(&inode).map(|bound| bound.asked)
    }

    pub fn keep_only(&mut self, inodes: &HashSet<u64>) {
        self.bound.retain(|inode, _| inodes.contains(inode));
    }

    pub fn bind(&mut self, socket: &OwnedFd, inode: u64, mut asked: SocketAddr) -> Result<()> {
        let wanted = asked.ip().to_canonical();
        if !is_local(wanted) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        let hears_v4 =
            wanted.is_ipv4() || (wanted.is_unspecified() && !sockopt::ipv6_v6only(socket)?);
        let [for_v4, for_v6] = OWN_RANGES.map(own_address_in);
        let published = self.published.get(&asked.port());
        let real: IpAddr = match (published.is_some(), hears_v4) {
            (true, true) => Ipv4Addr::LOCALHOST.into(),
            (true, false) => Ipv6Addr::LOCALHOST.into(),
            (false, true) => for_v4.into(),
            (false, false) => for_v6.into(),
        };
        let mut real = fit(socket, real, asked)?;
        real.set_port(published.copied().unwrap_or(asked.port()));
        rustix::net::bind(socket, &real)?;
        if asked.port() == 0 {
            asked.set_port(local_address(socket)?.port());
        }
        self.bound.insert(
            inode,
            Bound {
                asked,
                hears_v4,
                hears_v6: wanted.is_ipv6(),
            },
        );
        Ok(())
    }

    /// The command knows nothing of the host's port that its bind has failed on.
    pub fn explain(&self, judge: &Judge, port: u16, errno: Errno) {
        let is_the_hosts =
            [Errno::ADDRINUSE, Errno::ACCESS].contains(&errno) && !self.served.contains_key(&port);
        if let Some(host) = self.published.get(&port).filter(|_| is_the_hosts) {
            let rule = format!(
                "it is published as the host's port {host}, which cannot be taken: {errno}"
            );
            let fix = format!("choose another, as in --publish HOST_PORT:{port}");
            judge.refuse(Denial::new(
                "listen",
                format!("localhost:{port}"),
                rule,
                fix,
            ));
        }
    }

    pub fn listen(&mut self, socket: &OwnedFd, inode: u64, backlog: i32) -> Result<()> {
        if local_address(socket)?.port() == 0 {
            self.bind(socket, inode, local_address(socket)?)?;
        }
        let real = local_address(socket)?;
        let asked = self.address_asked_for(inode);
        let asked = asked.filter(|_| real.ip().to_canonical().is_loopback());
        let asked = asked.ok_or(Errno::INVAL)?;
        // Sharing a port with a server of the host would take some of its clients.
        if self.is_shared(&listeners::on(real.port())?, real.ip().to_canonical()) {
            return Err(Errno::ADDRINUSE);
        }
        rustix::net::listen(socket, backlog)?;
        self.served.insert(asked.port(), real.port());
        Ok(())
    }

    fn is_shared(&self, listeners: &[(IpAddr, u64)], real: IpAddr) -> bool {
        listeners.iter().any(|(address, inode)| {
            !self.bound.contains_key(inode) && (address.is_unspecified() || *address == real)
        })
    }

    /// The command may have closed its listener, and a host's program taken the port since.
    fn own_server_for(&self, destination: SocketAddr) -> Result<Option<(IpAddr, u16)>> {
        let Some(&port) = self.served.get(&destination.port()) else {
            return Ok(None);
        };
        let listeners = listeners::on(port)?;
        let is_v4 = destination.ip().to_canonical().is_ipv4();
        let hears = |bound: &Bound| {
            let hears = if is_v4 {
                bound.hears_v4
            } else {
                bound.hears_v6
            };
            hears && bound.asked.port() == destination.port()
        };
        let own = listeners
            .iter()
            .find(|(_, inode)| self.bound.get(inode).is_some_and(hears));
        Ok(own
            .map(|(real, _)| (*real, port))
            .filter(|(real, _)| !self.is_shared(&listeners, *real)))
    }

    pub fn connect(
        &mut self,
        judge: &Judge,
        link: Option<&OwnedFd>,
        socket: &OwnedFd,
        inode: u64,
        mut destination: SocketAddr,
    ) -> Result<Option<Answer>> {
        let port = destination.port();
        self.bound.remove(&inode);
        if !is_local(destination.ip()) {
            return self.connect_to_gate(link.ok_or(Errno::NETUNREACH)?, socket, destination);
        }
        if let Some((real, port)) = self.own_server_for(destination)? {
            let mut server = fit(socket, real, destination)?;
            server.set_port(port);
            return connect_without_waiting(socket, || rustix::net::connect(socket, &server));
        }
        match link {
            Some(link) if self.host_ports.contains(&port) => {
                destination = fit(socket, Ipv4Addr::LOCALHOST.into(), destination)?;
                return self.connect_to_gate(link, socket, destination);
            }
            _ if !self.published.contains_key(&port) && !self.served.contains_key(&port) => {
                judge.report(Event::HostPort(port))
            }
            _ => {}
        }
        Err(Errno::CONNREFUSED)
    }

    /// Connects `socket` to a listener on loopback, and gives the gate the other end.
    fn connect_to_gate(
        &mut self,
        link: &OwnedFd,
        socket: &OwnedFd,
        destination: SocketAddr,
    ) -> Result<Option<Answer>> {
        let errno =
            |error: std::io::Error| Errno::from_io_error(&error).unwrap_or(Errno::NETUNREACH);
        let gate_listener = match &mut self.gate_listener {
            Some(gate_listener) => gate_listener,
            unmade => {
                let gate_listener =
                    TcpListener::bind((own_address_in(GATE_RANGE), 0)).map_err(errno)?;
                gate_listener.set_nonblocking(true).map_err(errno)?;
                unmade.insert(gate_listener)
            }
        };
        let mut place = fit(socket, own_address_in(GATE_RANGE).into(), destination)?;
        place.set_port(gate_listener.local_addr().map_err(errno)?.port());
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
        let accepted = std::iter::from_fn(|| gate_listener.accept().ok())
            .find(|(_, peer)| (peer.ip(), peer.port()) == (own.ip().to_canonical(), own.port()));
        let Some((far_end, _)) = accepted else {
            return Ok(None);
        };
        match fumehood_gate::handover::connection(link.as_fd(), far_end.into(), destination) {
            Ok(true) => Ok(Some(connected)),
            _ => {
                let _ = rustix::net::connect_unspec(socket);
                Err(Errno::CONNREFUSED)
            }
        }
    }
}
