//! Locks on one byte of a file, which belong to the open file and end with it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::checked;

fn request(
    file: impl AsFd,
    command: libc::c_int,
    kind: libc::c_int,
    byte: i64,
) -> io::Result<libc::c_int> {
    let mut lock = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: these commands read, and one overwrites, only the `flock` that is lent to them.
    checked(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock.l_type.into())
}

/// Any number of open files can share a byte, so this never waits.
pub fn share(file: impl AsFd, byte: i64) -> io::Result<()> {
    request(file, libc::F_OFD_SETLK, libc::F_RDLCK, byte).map(drop)
}

pub fn release(file: impl AsFd, byte: i64) -> io::Result<()> {
    request(file, libc::F_OFD_SETLK, libc::F_UNLCK, byte).map(drop)
}

pub fn is_held_by_another(file: impl AsFd, byte: i64) -> io::Result<bool> {
    Ok(request(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte)? != libc::F_UNLCK)
}
