//! The gate's footholds in a network namespace that has only a loopback interface.
//!
//! The namespace routes every address to that interface without owning it. So the kernel neither
//! accepts nor refuses a SYN for another host, and a raw socket shows it to the gate. The gate
//! then either resets it, or takes a socket of the namespace, binds that to the address that was
//! dialled, and connects to the client: TCP's simultaneous open. From there on the kernel carries
//! the connection, with no listener, firewall rule, tunnel device or trapped call.

mod intercept;
pub(crate) mod tap;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::Network;
use socket2::{Domain, Protocol, Socket, Type};

use crate::forward::listen_on_loopback;
use crate::inside::Inside;
use crate::link;
pub(crate) use intercept::intercept;
pub use link::supply;
pub(crate) use tap::Tap;

/// Opens the footholds and sends them over `link`. Call it in the namespace, with its capabilities.
pub fn furnish(link: BorrowedFd<'_>, network: &Network, has_v6: bool) -> io::Result<()> {
    let mut sockets = Vec::new();
    for port in &network.host_ports {
        sockets.extend(listen_on_loopback(port.get())?);
    }
    if network.has_hosts() {
        let stub = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        stub.set_recv_buffer_size(tap::QUEUE_BYTES)?;
        stub.bind(&SocketAddr::from((Network::NAME_SERVER, 53)).into())?;
        sockets.push(stub);
        for domain in std::iter::once(Domain::IPV4).chain(has_v6.then_some(Domain::IPV6)) {
            for protocol in [Protocol::TCP, Protocol::UDP] {
                sockets.push(Socket::new(
                    domain,
                    Type::RAW.nonblocking(),
                    Some(protocol),
                )?);
            }
        }
    }
    link::send(link, &sockets)
}

/// Waits for what [`furnish`] sends.
pub fn take_sockets(link: OwnedFd) -> io::Result<Inside> {
    fumehood_sys::files::wait_readable([Some(link.as_fd())], None)?;
    let mut inside = Inside::default();
    for socket in link::receive(link.as_fd())? {
        match socket.r#type()? {
            Type::DGRAM => inside.stub = Some(socket.into()),
            Type::STREAM => inside.host_ports.push(socket.into()),
            _ => {
                inside.has_v6 |= socket.domain()? == Domain::IPV6;
                inside.taps.push(socket.into());
            }
        }
    }
    inside.supply = Some(link);
    Ok(inside)
}
