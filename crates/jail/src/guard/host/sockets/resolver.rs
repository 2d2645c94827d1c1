//! What the command gets when it asks for UDP: one end of a Unix socket pair, whose other end the
//! gate answers DNS on. Whatever is done with it, nothing can leave.
//!
//! Some resolvers check where a reply came from. So these sockets get numbers that the filter can
//! tell, and the guard fills the address in. Moving one elsewhere loses only that courtesy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use fumehood_policy::Denial;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use syscalls::Sysno;

use super::{Context, parse_address, read_address};
use crate::sys::notify::Answer;

/// A power of two of them, all of which `select` can watch.
pub const NUMBERS: Range<i32> = 960..1024;
const DNS_PORT: u16 = 53;

pub fn make(
    family: AddressFamily,
    flags: SocketFlags,
    link: Option<&OwnedFd>,
) -> Result<(OwnedFd, SocketAddr)> {
    let (near, far) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?;
    if let Some(link) = link {
        let _ = fumehood_egress::handover::resolver(link.as_fd(), far);
    }
    let server: IpAddr = if family == AddressFamily::INET {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    };
    Ok((near, (server, DNS_PORT).into()))
}

pub fn hand_over(context: &Context<'_>, file: OwnedFd, close_on_exec: bool) -> Result<Answer> {
    // Giving a number replaces what has it, so a process whose own come near gets the next free.
    let held = context.caller.descriptors();
    let is_far_below = held
        .iter()
        .filter(|number| **number < NUMBERS.start)
        .count()
        < NUMBERS.start as usize / 2;
    let free = NUMBERS
        .into_iter()
        .find(|number| is_far_below && !held.contains(number));
    match free.map(|number| {
        context
            .listener
            .add(context.call, file.as_fd(), Some(number), close_on_exec)
    }) {
        Some(Ok(number)) => Ok(Answer::Number(number)),
        _ => Ok(Answer::Descriptor {
            file,
            close_on_exec,
        }),
    }
}

pub fn attach(call: Sysno, address: &[u8], server: &mut SocketAddr) -> Result<()> {
    match (call, parse_address(address)) {
        (Sysno::listen, _) => Err(Errno::OPNOTSUPP),
        (Sysno::connect, Ok(address)) if address.port() == DNS_PORT => {
            *server = address;
            Ok(())
        }
        // `getaddrinfo` connects one to each address that it sorts, so this is no denial.
        (Sysno::connect, Ok(_)) => Err(Errno::NETUNREACH),
        _ => Ok(()),
    }
}

pub fn disguise(context: &Context<'_>, call: Sysno, server: &mut SocketAddr) -> Result<Answer> {
    let caller = context.caller;
    let [_, second, third, _, fifth, sixth] = context.call.arguments;
    let length_at = |place| {
        Ok(caller
            .bytes(place, 4)?
            .first_chunk()
            .map_or(0, |bytes| u32::from_ne_bytes(*bytes)))
    };
    let fill = |place: u64, room: Result<u32>| {
        let mut bytes = encode(*server);
        let length = bytes.len() as u32;
        bytes.truncate(room? as usize);
        caller.write(place, &bytes).map(|()| length)
    };
    match call {
        Sysno::sendto if fifth != 0 => {
            let destination = parse_address(&read_address(caller, fifth, sixth)?)?;
            if destination.port() != DNS_PORT {
                context.judge.refuse(Denial::new(
                    "send",
                    destination.to_string(),
                    "the landlock backend has no UDP",
                    "none: have the program use TCP",
                ));
                return Err(Errno::NETUNREACH);
            }
            *server = destination;
        }
        Sysno::getsockname => {
            caller.write(third, &fill(second, length_at(third))?.to_ne_bytes())?;
            return Ok(Answer::Done);
        }
        // The other end has no name, so the kernel leaves these bytes as they are.
        Sysno::recvfrom if fifth != 0 => drop(fill(fifth, length_at(sixth))),
        Sysno::recvmsg => {
            // A `msghdr` starts with the place for the name, and then its length.
            let place = caller
                .bytes(second, 8)?
                .first_chunk()
                .map_or(0, |bytes| u64::from_ne_bytes(*bytes));
            let _ = fill(place, length_at(second.wrapping_add(8)));
        }
        _ => {}
    }
    Ok(Answer::Continue)
}

fn encode(address: SocketAddr) -> Vec<u8> {
    let (family, rest) = match address.ip() {
        IpAddr::V4(address) => (libc::AF_INET, [&address.octets()[..], &[0; 8]].concat()),
        IpAddr::V6(address) => (
            libc::AF_INET6,
            [&[0; 4][..], &address.octets(), &[0; 4]].concat(),
        ),
    };
    [
        &(family as u16).to_ne_bytes()[..],
        &address.port().to_be_bytes(),
        &rest,
    ]
    .concat()
}
