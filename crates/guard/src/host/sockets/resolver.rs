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

use super::address::{self, parse as parse_address};
use super::call::Context;
use crate::bind::read_address;
use fumehood_sys::notify::Answer;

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
        let _ = fumehood_gate::handover::resolver(link.as_fd(), far);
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
        // Growing init's table for its probe would take longer than all the rest of the start.
        .filter(|_| !context.judge.is_probe)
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
        // `getaddrinfo` connects one to loopback to see whether there is a network, and one to each
        // address that it sorts. So neither is a denial.
        (Sysno::connect, Ok(address)) if !address.ip().is_loopback() => Err(Errno::NETUNREACH),
        _ => Ok(()),
    }
}

pub fn disguise(context: &Context<'_>, call: Sysno, server: &mut SocketAddr) -> Result<Answer> {
    let caller = context.caller;
    let [_, second, third, _, fifth, sixth] = context.call.arguments;
    let fill = |place, room_at| address::fill(caller, *server, place, room_at);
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
        Sysno::getsockname => return address::answer_with(caller, *server, second, third),
        // The other end has no name, so the kernel leaves these bytes as they are.
        Sysno::recvfrom if fifth != 0 => drop(fill(fifth, sixth)),
        Sysno::recvmsg => {
            // A `msghdr` starts with the place for the name, and then its length.
            let place = caller
                .bytes(second, 8)?
                .first_chunk()
                .map_or(0, |bytes| u64::from_ne_bytes(*bytes));
            let _ = fill(place, second.wrapping_add(8));
        }
        _ => {}
    }
    Ok(Answer::Continue)
}
