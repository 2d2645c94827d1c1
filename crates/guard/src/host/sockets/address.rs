//! Internet addresses, as the command's memory holds them.

use std::net::{IpAddr, SocketAddr};

use rustix::io::{Errno, Result};

use crate::caller::Caller;
use fumehood_sys::notify::Answer;

/// A `sockaddr_in` or a `sockaddr_in6`.
pub fn parse(bytes: &[u8]) -> Result<SocketAddr> {
    let (&[low, high, port_high, port_low], rest) =
        bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let port = u16::from_be_bytes([port_high, port_low]);
    match i32::from(u16::from_ne_bytes([low, high])) {
        libc::AF_INET => rest
            .first_chunk::<4>()
            .map(|address| (*address, port).into()),
        libc::AF_INET6 => rest
            .get(4..)
            .and_then(<[u8]>::first_chunk::<16>)
            .map(|address| (*address, port).into()),
        _ => return Err(Errno::AFNOSUPPORT),
    }
    .ok_or(Errno::INVAL)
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

pub fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
}

/// Writes as much of `bytes` as the length at `room_at` allows.
fn fill_with(caller: &Caller<'_>, bytes: &[u8], place: u64, room_at: u64) -> Result<()> {
    let room = caller.bytes(room_at, 4)?;
    let room = room
        .first_chunk()
        .map_or(0, |room| u32::from_ne_bytes(*room));
    caller.write(place, bytes.get(..room as usize).unwrap_or(bytes))
}

pub fn fill(caller: &Caller<'_>, address: SocketAddr, place: u64, room_at: u64) -> Result<()> {
    fill_with(caller, &encode(address), place, room_at)
}

/// Also writes their whole length at `room_at`.
pub fn answer_with_bytes(
    caller: &Caller<'_>,
    bytes: &[u8],
    place: u64,
    room_at: u64,
) -> Result<Answer> {
    fill_with(caller, bytes, place, room_at)?;
    caller.write(room_at, &(bytes.len() as u32).to_ne_bytes())?;
    Ok(Answer::Done)
}

/// Does what `getsockname` would for a socket at `address`.
pub fn answer_with(
    caller: &Caller<'_>,
    address: SocketAddr,
    place: u64,
    room_at: u64,
) -> Result<Answer> {
    answer_with_bytes(caller, &encode(address), place, room_at)
}
