//! Addresses that are this host's by a route, as a cloud's forwarded ones are, and on no interface.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use nix::libc;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

const ENVELOPE_BYTES: usize = size_of::<libc::nlmsghdr>();

/// `own`, and those of `addresses` that the kernel would deliver to this host.
pub fn with_local(own: &[IpAddr], addresses: &[IpAddr]) -> io::Result<Vec<IpAddr>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    let mut all = own.to_vec();
    for address in addresses.iter().map(IpAddr::to_canonical) {
        all.extend((!address.is_unspecified() && is_local(&kernel, address)?).then_some(address));
    }
    Ok(all)
}

fn is_local(kernel: &OwnedFd, address: IpAddr) -> io::Result<bool> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    // An `rtmsg`, and the destination as its one attribute.
    let message = [
        family as u8,
        octets.len() as u8 * 8,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    let attribute = [octets.len() as u16 + 4, libc::RTA_DST].map(u16::to_ne_bytes);
    let body = [&message, attribute.as_flattened(), &octets].concat();
    let length = ((ENVELOPE_BYTES + body.len()) as u32).to_ne_bytes();
    let kind = [libc::RTM_GETROUTE, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
    rustix::io::write(
        kernel,
        &[&length, kind.as_flattened(), &[0; 8], &body].concat(),
    )?;

    // With no route at all, the answer is of another kind.
    let mut answer = [0; ENVELOPE_BYTES + 8];
    rustix::io::read(kernel, &mut answer)?;
    let [_, _, _, _, low, high, .., route_type] = answer;
    Ok(u16::from_ne_bytes([low, high]) == libc::RTM_NEWROUTE && route_type == libc::RTN_LOCAL)
}
