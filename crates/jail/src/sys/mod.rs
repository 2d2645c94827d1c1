//! The system calls that rustix has no safe form of. Nearly all of fumehood's `unsafe` is here.

pub mod files;
pub mod lock;
pub mod mount;
pub mod net;
pub mod notify;
pub mod process;
pub mod seccomp;
pub mod signal;
pub mod startup;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn checked<T: Copy + Into<i64>>(returned: T) -> io::Result<T> {
    if returned.into() == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(returned)
}
