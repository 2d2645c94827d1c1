//! How many descriptors the guard may keep.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;

const SPARE_DESCRIPTORS: u64 = 16;

/// The guard shares its descriptors with the reaper, which needs some to find and end the tree.
/// The kernel hands out the lowest number that is free, so a high one means that few are left.
pub fn keepable(file: OwnedFd) -> rustix::io::Result<OwnedFd> {
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let needed = u64::from(file.as_raw_fd().unsigned_abs()) + SPARE_DESCRIPTORS;
    most.is_none_or(|most| needed < most)
        .then_some(file)
        .ok_or(Errno::MFILE)
}
