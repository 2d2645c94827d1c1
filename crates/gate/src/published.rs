//! Tells a port of the host's loopback that a sandbox serves from one of the host's own.
//!
//! The supervisor of a sandbox that publishes a port holds a UDP address that stands for it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use socket2::{Domain, Socket, Type};

/// Outside the range that the kernel hands out.
const MARK_PORT: u16 = 61_913;

fn bind(port: u16, is_shared: bool) -> io::Result<Socket> {
    let [high, low] = port.to_be_bytes();
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(is_shared)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::new(127, 63, high, low), MARK_PORT)).into())?;
    Ok(socket)
}

/// Two sandboxes may have the same port in their policies, so this is shared, and a look is not.
pub fn mark(port: u16) -> io::Result<OwnedFd> {
    let after_a_look = |_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        bind(port, true)
    };
    bind(port, true)
        .or_else(after_a_look)
        .or_else(after_a_look)
        .map(Into::into)
}

/// Another gate's look takes a moment, and a mark stays.
pub async fn is_marked(port: u16) -> bool {
    for _ in 0..5 {
        if bind(port, false).is_ok() {
            return false;
        }
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    true
}
