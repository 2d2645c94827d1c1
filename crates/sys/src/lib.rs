//! The system calls that rustix has no safe form of, and readers of /proc. All of fumehood's `unsafe`
//! is here.

#![allow(unsafe_code)]

pub mod channel;
pub mod early;
pub mod files;
pub mod folders;
pub mod lock;
pub mod mount;
pub mod net;
pub mod notify;
pub mod process;
pub mod processors;
pub mod random;
pub mod raw;
pub mod seccomp;
pub mod segment;
pub mod signal;
pub mod spawn;
pub mod startup;
pub mod tree;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn checked<T: Copy + Into<i64>>(returned: T) -> io::Result<T> {
    if returned.into() == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(returned)
}
