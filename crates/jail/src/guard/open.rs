//! Opening a file for writing, on the command's behalf.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::event::Operation;
use super::judge::Judge;
use super::request::At;
use super::resolve::{Lookup, Reached};
use crate::sys::notify::Answer;

/// `None` for a FIFO that has no reader yet.
pub fn open(
    judge: &Judge,
    caller: &Caller<'_>,
    at: At,
    flags: OFlags,
    mode: u32,
) -> Result<Option<Answer>> {
    let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
    let lookup = Lookup::read(caller, at)?;
    let reached = judge.found(
        Operation::Write,
        &lookup,
        lookup.reach(!is_exclusive && !flags.contains(OFlags::NOFOLLOW)),
    )?;
    let stat = || match &reached {
        Reached::Entry(entry) => entry.stat(),
        Reached::File(file) => rustix::fs::fstat(file),
    };
    let verdict = match &reached {
        Reached::Entry(entry) => judge.by_inode_too(judge.of_entry(caller, entry)?, stat),
        Reached::File(file) => judge.of_file(caller, file)?,
    };
    // What would have failed without the rule is no denial.
    match verdict.label.map(|_| stat()) {
        Some(Ok(_)) if is_exclusive => return Err(Errno::EXIST),
        Some(Err(Errno::NOENT)) if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
        _ => judge.enforce(Operation::Write, &verdict)?,
    }

    // The guard must never wait, nor gain a terminal.
    let would_block = !flags.contains(OFlags::NONBLOCK) && !is_exclusive;
    let mut own_flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
    own_flags.set(
        OFlags::NONBLOCK,
        would_block || flags.contains(OFlags::NONBLOCK),
    );
    let mode = Mode::from_bits_retain(mode & 0o7777);
    let opened = match &reached {
        _ if verdict.path.as_os_str() == "/dev/tty" => {
            rustix::fs::openat(CWD, caller.terminal()?, own_flags, mode)
        }
        Reached::Entry(entry) => rustix::fs::openat(
            &entry.folder,
            entry.written(),
            own_flags | OFlags::NOFOLLOW,
            mode,
        ),
        Reached::File(file) => reopen(caller, file, own_flags, mode),
    };
    let is_fifo =
        || stat().is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
    let file = match opened {
        Err(Errno::NXIO) if would_block && is_fifo() => return Ok(None),
        // Someone holds a lease, and has been told to give it up.
        Err(Errno::AGAIN) if would_block => return Ok(None),
        opened => judge.found(Operation::Write, &lookup, judge.outcome(&verdict, opened))?,
    };
    if would_block {
        rustix::fs::fcntl_setfl(&file, flags)?;
    }
    Ok(Some(Answer::Descriptor {
        file,
        close_on_exec: flags.contains(OFlags::CLOEXEC),
    }))
}

pub fn reopen(caller: &Caller<'_>, file: impl AsFd, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    let (folder, name) = caller.proc.name_of(&file);
    rustix::fs::openat(folder, name, flags - OFlags::NOFOLLOW, mode)
}
