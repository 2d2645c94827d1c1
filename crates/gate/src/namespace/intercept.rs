//! Answers what the sandbox sends to other hosts.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use fumehood_policy::Denial;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::Socket;
use tokio::net::{TcpSocket, TcpStream};

use super::tap::{Kind, Packet, Tap};
use crate::admission::{Admission, Pass};
use crate::link::Supply;
use crate::stand_in::{OWN_V4, OWN_V6};

struct Interceptor {
    admission: Rc<Admission>,
    tap: Tap,
    supply: Rc<Supply>,
    /// The SYNs of the open connections. A client repeats its own until it is answered.
    answered: RefCell<HashSet<Packet>>,
}

pub async fn intercept(admission: Rc<Admission>, tap: Tap, supply: Rc<Supply>) {
    let interceptor = Rc::new(Interceptor {
        admission,
        tap,
        supply,
        answered: RefCell::default(),
    });
    while let Ok(packets) = interceptor.tap.packets().await {
        packets
            .into_iter()
            .for_each(|packet| interceptor.take(packet));
        tokio::task::yield_now().await;
    }
}

fn is_own(address: IpAddr) -> bool {
    address.is_loopback() || address == OWN_V4 || address == OWN_V6
}

impl Interceptor {
    fn take(self: &Rc<Self>, packet: Packet) {
        let (source, destination) = (packet.source, packet.destination);
        match packet.kind {
            Kind::Refusal if source.ip().is_loopback() => self.suggest_host_port(source),
            Kind::Refusal => {}
            _ if is_own(destination.ip()) || destination.ip().is_multicast() => {}
            Kind::Datagram { .. } => {
                let host = self.admission.stand_ins.borrow().host_at(destination.ip());
                let fix = match destination.port() {
                    53 => "use the name server in /etc/resolv.conf",
                    _ => "none: have the program use TCP",
                };
                let target = host.with_port(destination.port());
                (self.admission.ledger).deny(Denial::new(
                    "send",
                    target,
                    "UDP cannot leave a sandbox",
                    fix,
                ));
                self.tap.refuse(&packet);
            }
            Kind::Syn { .. } if self.answered.borrow().contains(&packet) => {}
            Kind::Syn { .. } => match self.admission.admit(destination) {
                Some(pass) => {
                    self.answered.borrow_mut().insert(packet.clone());
                    tokio::task::spawn_local(self.clone().connect(packet, pass));
                }
                None => self.tap.refuse(&packet),
            },
        }
    }

    fn suggest_host_port(&self, dialled: SocketAddr) {
        let (network, port) = (self.admission.network.borrow(), dialled.port());
        if network.learning && network.host_port_for(port).is_none() {
            let denial = Denial::of_host_port(port);
            (self.admission.ledger).deny_either_version(denial, dialled.is_ipv6());
        }
    }

    /// The server is dialled first, so that the client's `connect` fails if that does.
    async fn connect(self: Rc<Self>, syn: Packet, pass: Pass) {
        let ends = async { Some((pass.dial().await?, self.meet(&syn).await.ok()?)) };
        match ends.await {
            Some((outer, inner)) => {
                pass.carry(inner, outer, self.admission.relay.sending())
                    .await
            }
            None => self.tap.refuse(&syn),
        }
        self.answered.borrow_mut().remove(&syn);
    }

    /// Connects to the waiting client, from the address that it dialled.
    async fn meet(&self, syn: &Packet) -> io::Result<TcpStream> {
        let socket = self.supply.socket_for(syn.destination.ip()).await?;
        bind_as(&socket, syn.destination)?;
        TcpSocket::from_std_stream(socket.into())
            .connect(syn.source)
            .await
    }
}

fn bind_as(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    if address.is_ipv6() {
        socket.set_ip_transparent_v6(true)?;
    } else {
        socket.set_ip_transparent_v4(true)?;
    }
    socket.set_reuse_address(true)?;
    match socket.bind(&address.into()) {
        // A server in the sandbox has this port on every address. Repair mode binds regardless.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            setsockopt(socket, sockopt::TcpRepair, &1)?;
            socket.bind(&address.into())?;
            setsockopt(socket, sockopt::TcpRepair, &0)?;
            socket.set_reuse_address(true)
        }
        bound => bound,
    }
}
