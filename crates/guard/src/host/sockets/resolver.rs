//! What becomes of a UDP socket once it is used for DNS: the gate takes the other end of its pair, and
//! answers there. Whatever is done with it, nothing can leave.
//!
//! Some resolvers check where a reply came from. So these sockets get numbers that the filter can
//! tell, and the guard fills the address in. Moving one elsewhere loses only that courtesy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use fumehood_policy::Denial;
use rustix::io::{Errno, Result};
use syscalls::Sysno;

use super::address::{self, parse as parse_address};
use super::call::Context;
use crate::bind::read_address;
use crate::git::DRAFT_DESCRIPTOR;
use fumehood_sys::notify::Answer;

/// A power of two of them, all of which `select` can watch.
pub const NUMBERS: Range<i32> = 960..1024;
pub const DNS_PORT: u16 = 53;

/// `far` is the other end. Returns the address that the socket first takes for its server's.
pub fn make(far: OwnedFd, is_v6: bool, link: Option<&OwnedFd>) -> SocketAddr {
    if let Some(link) = link {
        let _ = fumehood_gate::handover::resolver(link.as_fd(), far);
    }
    let server: IpAddr = if is_v6 {
        Ipv6Addr::LOCALHOST.into()
    } else {
        Ipv4Addr::LOCALHOST.into()
    };
    (server, DNS_PORT).into()
}

/// Gives the command a socket at one of the [`NUMBERS`], if it can.
pub fn hand_over(context: &Context<'_>, file: &OwnedFd, close_on_exec: bool) -> Option<i32> {
    // Growing init's table for its probe would take longer than all the rest of the start.
    let held = (!context.judge.is_probe).then(|| context.caller.descriptors())?;
    // Giving a number replaces what has it, so a process whose own come near gets the next free.
    let below = held
        .iter()
        .filter(|number| **number < NUMBERS.start)
        .count();
    let mut numbers = NUMBERS.filter(|_| below < NUMBERS.start as usize / 2);
    let free = numbers.find(|number| !held.contains(number) && *number != *DRAFT_DESCRIPTOR)?;
    (context.listener)
        .add(context.call, file.as_fd(), Some(free), close_on_exec)
        .ok()
}

pub fn refuse_datagram(context: &Context<'_>, destination: SocketAddr) -> Errno {
    context.judge.refuse(Denial::new(
        "send",
        destination.to_string(),
        "UDP reaches only the sandbox's own loopback, from a socket that is not used for DNS",
        "none: have the program use TCP",
    ));
    Errno::NETUNREACH
}

pub fn attach(
    context: &Context<'_>,
    call: Sysno,
    address: &[u8],
    server: &mut SocketAddr,
) -> Result<()> {
    match (call, parse_address(address)) {
        (Sysno::listen, _) => Err(Errno::OPNOTSUPP),
        // Resolvers bind to any address, and a server would never hear from its clients.
        (Sysno::bind, Ok(own)) if own.ip().is_loopback() => {
            let rule = "without namespaces, a process can have 63 UDP sockets on loopback, if it has few other descriptors";
            context.judge.refuse(Denial::new(
                "bind",
                own.to_string(),
                rule,
                "none: have the program use TCP",
            ));
            Err(Errno::ADDRNOTAVAIL)
        }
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
                return Err(refuse_datagram(context, destination));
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
