//! The kernel's answers as bytes, to be passed on to another process's memory.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::checked;

/// Overwrites a field of such an answer.
pub fn set(bytes: &mut [u8], offset: usize, field: &[u8]) {
    (bytes.iter_mut().skip(offset).zip(field)).for_each(|(old, new)| *old = *new);
}

pub fn stat(file: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size_of::<libc::stat>()];
    // SAFETY: on both 64-bit processors, the kernel's `stat` has the size of the C library's.
    checked(unsafe { libc::syscall(libc::SYS_fstat, file.as_raw_fd(), bytes.as_mut_ptr()) })?;
    Ok(bytes)
}

pub fn statx(file: BorrowedFd<'_>, wanted: u32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 256];
    let (number, flags) = (file.as_raw_fd(), libc::AT_EMPTY_PATH);
    // SAFETY: the path is a terminated string, and the kernel keeps `statx` at 256 bytes.
    checked(unsafe {
        libc::syscall(
            libc::SYS_statx,
            number,
            c"".as_ptr(),
            flags,
            wanted,
            bytes.as_mut_ptr(),
        )
    })?;
    Ok(bytes)
}

/// That of a machine with no swap and at most `memory` bytes.
pub fn sysinfo(memory: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size_of::<libc::sysinfo>()];
    // SAFETY: the C library's `sysinfo` is at least as large as the kernel's.
    checked(unsafe { libc::syscall(libc::SYS_sysinfo, bytes.as_mut_ptr()) })?;
    // What follows is padding, which not every library leaves room for.
    bytes.truncate(offset_of!(libc::sysinfo, mem_unit) + size_of::<u32>());
    for (offset, most) in [
        (offset_of!(libc::sysinfo, totalram), memory),
        (offset_of!(libc::sysinfo, freeram), memory),
        (offset_of!(libc::sysinfo, sharedram), 0),
        (offset_of!(libc::sysinfo, bufferram), 0),
        (offset_of!(libc::sysinfo, totalswap), 0),
        (offset_of!(libc::sysinfo, freeswap), 0),
    ] {
        let real = bytes.get(offset..).and_then(<[u8]>::first_chunk);
        let real = real.map_or(0, |it| u64::from_ne_bytes(*it));
        set(&mut bytes, offset, &real.min(most).to_ne_bytes());
    }
    Ok(bytes)
}
