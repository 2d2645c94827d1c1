//! Binding a socket, which for a Unix one creates a file.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::judge::Judge;
use crate::names;
use crate::resolve::Lookup;
use fumehood_sys::notify::bind_raw;

const MAX_ADDRESS_BYTES: u32 = 128;
const UNIX: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();

pub fn bind_callers(
    judge: &Judge,
    caller: &Caller<'_>,
    socket: i32,
    address: u64,
    length: u32,
) -> Result<()> {
    let socket = caller.copy_of(socket)?;
    bind(
        judge,
        caller,
        &socket,
        &read_address(caller, address, length.into())?,
    )
    .map(drop)
}

pub fn read_address(caller: &Caller<'_>, address: u64, length: u64) -> Result<Vec<u8>> {
    match length as u32 {
        length @ ..=MAX_ADDRESS_BYTES => caller.bytes(address, length as usize),
        _ => Err(Errno::INVAL),
    }
}

/// The path in the address of a Unix socket that has one.
pub fn path_in(address: &[u8]) -> Option<&[u8]> {
    address
        .strip_prefix(&UNIX)?
        .split(|byte| *byte == 0)
        .next()
        .filter(|path| !path.is_empty())
}

/// Returns the file that it made, if any.
pub fn bind(
    judge: &Judge,
    caller: &Caller<'_>,
    socket: &OwnedFd,
    address: &[u8],
) -> Result<Option<Stat>> {
    let Some(path) = path_in(address) else {
        return bind_raw(socket, address).map(|()| None);
    };
    let entry = Lookup::of(caller, libc::AT_FDCWD, path.to_vec()).entry()?;
    let verdict = judge.of_entry(caller, &entry)?;
    names::allow_new(judge, &entry, &verdict, FileType::Socket).map_err(|errno| {
        if errno == Errno::EXIST {
            Errno::ADDRINUSE
        } else {
            errno
        }
    })?;

    // Programs read the address back, so it stays as written if it leads the guard to the same folder.
    rustix::process::fchdir(caller.file(libc::AT_FDCWD)?)?;
    let above = Path::new(".").join(
        Path::new(OsStr::from_bytes(path))
            .parent()
            .unwrap_or(Path::new("/")),
    );
    let reached = rustix::fs::openat2(
        CWD,
        above,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_MAGICLINKS,
    );
    let reached = reached.and_then(|folder| caller.proc.path_of(folder));
    let bound = if reached.is_ok_and(|folder| folder.join(&entry.name) == verdict.path) {
        bind_raw(socket, address)
    } else {
        rustix::process::fchdir(&entry.folder)?;
        bind_raw(socket, &[&UNIX, entry.written().as_bytes()].concat())
    };
    judge.outcome(&verdict, bound).map(|()| entry.stat().ok())
}
