//! The buffers and the address of a call that sends or receives, as the command's memory holds them.

use std::mem::offset_of;
use std::net::SocketAddr;

use fumehood_sys::notify::Answer;
use rustix::io::{Errno, Result};
use rustix::net::RecvFlags;
use syscalls::Sysno;

use super::address;
use crate::bind::read_address;
use crate::caller::Caller;

pub const MAX_DATAGRAM_BYTES: u64 = 65_507;
const MAX_BUFFERS: u64 = 1024;

pub const SENDING: [Sysno; 5] = [
    Sysno::write,
    Sysno::writev,
    Sysno::sendto,
    Sysno::sendmsg,
    Sysno::sendmmsg,
];
pub const RECEIVING: [Sysno; 3] = [Sysno::recvfrom, Sysno::recvmsg, Sysno::recvmmsg];

/// Of a call for several, it is the first.
pub struct Message<'a> {
    caller: &'a Caller<'a>,
    call: Sysno,
    /// Each with its length.
    buffers: Vec<[u64; 2]>,
    name: u64,
    /// For a call that receives, where the length is.
    name_length: u64,
    header: Option<u64>,
    pub flags: RecvFlags,
}

fn words(caller: &Caller<'_>, place: u64, count: u64) -> Result<Vec<u64>> {
    let bytes = caller.bytes(place, count as usize * size_of::<u64>())?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|it| u64::from_ne_bytes(*it))
        .collect())
}

fn buffers(caller: &Caller<'_>, list: u64, count: u64) -> Result<Vec<[u64; 2]>> {
    let count = (count <= MAX_BUFFERS)
        .then_some(count)
        .ok_or(Errno::MSGSIZE)?;
    Ok(words(caller, list, 2 * count)?.as_chunks().0.to_vec())
}

impl<'a> Message<'a> {
    pub fn read(caller: &'a Caller<'a>, call: Sysno) -> Result<Self> {
        let [_, second, third, fourth, fifth, sixth] = caller.call.arguments;
        let (buffers, name, name_length, header, flags) = match call {
            Sysno::write => (vec![[second, third]], 0, 0, None, 0),
            Sysno::writev => (buffers(caller, second, third)?, 0, 0, None, 0),
            Sysno::sendto | Sysno::recvfrom => (vec![[second, third]], fifth, sixth, None, fourth),
            _ => {
                let &[name, length, list, count] = words(caller, second, 4)?.as_slice() else {
                    return Err(Errno::FAULT);
                };
                let place = second.wrapping_add(offset_of!(libc::msghdr, msg_namelen) as u64);
                let length = if RECEIVING.contains(&call) {
                    place
                } else {
                    length
                };
                let flags = if matches!(call, Sysno::sendmsg | Sysno::recvmsg) {
                    third
                } else {
                    fourth
                };
                (
                    buffers(caller, list, count)?,
                    name,
                    length,
                    Some(second),
                    flags,
                )
            }
        };
        let flags = RecvFlags::from_bits_retain(flags as u32);
        Ok(Self {
            caller,
            call,
            buffers,
            name,
            name_length,
            header,
            flags,
        })
    }

    pub fn has_name(&self) -> bool {
        self.name != 0
    }

    pub fn destination(&self) -> Result<Option<SocketAddr>> {
        let read = || address::parse(&read_address(self.caller, self.name, self.name_length)?);
        (self.has_name() && self.name_length as u32 != 0)
            .then(read)
            .transpose()
    }

    fn room(&self) -> u64 {
        self.buffers
            .iter()
            .fold(0, |sum: u64, [_, length]| sum.saturating_add(*length))
    }

    pub fn gather(&self) -> Result<Vec<u8>> {
        (self.room() <= MAX_DATAGRAM_BYTES)
            .then_some(())
            .ok_or(Errno::MSGSIZE)?;
        let parts = self
            .buffers
            .iter()
            .map(|&[place, length]| self.caller.bytes(place, length as usize));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn scatter(&self, datagram: &[u8], source: SocketAddr) -> Result<Answer> {
        let mut rest = datagram;
        for &[place, length] in &self.buffers {
            let (part, later) = rest.split_at(rest.len().min(length as usize));
            self.caller.write(place, part)?;
            rest = later;
        }
        if self.has_name() {
            address::answer_with(self.caller, source, self.name, self.name_length)?;
        }
        let flags = if rest.is_empty() { 0 } else { libc::MSG_TRUNC };
        self.set(
            offset_of!(libc::msghdr, msg_controllen),
            &0usize.to_ne_bytes(),
        )?;
        self.set(offset_of!(libc::msghdr, msg_flags), &flags.to_ne_bytes())?;
        let lost = if self.flags.contains(RecvFlags::TRUNC) {
            0
        } else {
            rest.len()
        };
        self.done(datagram.len() - lost)
    }

    fn set(&self, offset: usize, field: &[u8]) -> Result<()> {
        (self.header).map_or(Ok(()), |header| {
            self.caller.write(header.wrapping_add(offset as u64), field)
        })
    }

    pub fn done(&self, bytes: usize) -> Result<Answer> {
        if !matches!(self.call, Sysno::sendmmsg | Sysno::recvmmsg) {
            return Ok(Answer::Number(bytes as i32));
        }
        self.set(
            offset_of!(libc::mmsghdr, msg_len),
            &(bytes as u32).to_ne_bytes(),
        )?;
        Ok(Answer::Number(1))
    }
}
