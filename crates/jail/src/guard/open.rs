//! Opening a file on the command's behalf.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::SpliceFlags;

use super::caller::Caller;
use super::event::Operation;
use super::host::{self, Reach};
use super::judge::{Judge, OUTSIDE};
use super::request::At;
use super::resolve::{Lookup, Reached};
use crate::sys::files;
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
    let mut verdict = match &reached {
        Reached::Entry(entry) => judge.by_inode_too(judge.of_entry(caller, entry)?, stat),
        Reached::File(file) => judge.of_file(caller, file)?,
    };
    if verdict.label == Some(OUTSIDE)
        && host::may_use_terminal(caller, &verdict.path)
            .unwrap_or(Reach::is_harmless_device(&verdict.path))
    {
        verdict.label = None;
    }
    // What would have failed without the rule is no denial.
    match verdict.label.map(|_| stat()) {
        Some(Ok(_)) if is_exclusive => return Err(Errno::EXIST),
        Some(Err(Errno::NOENT)) if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
        _ => judge.enforce(Operation::Write, &verdict)?,
    }

    let would_block = !flags.contains(OFlags::NONBLOCK) && !is_exclusive;
    let mode = Mode::from_bits_retain(mode & 0o7777);
    let opened = open_at_once(caller, &reached, &verdict.path, flags, would_block, mode);
    let is_fifo =
        || stat().is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
    let file = match opened {
        Err(Errno::NXIO) if would_block && is_fifo() => return Ok(None),
        // Someone holds a lease, and has been told to give it up.
        Err(Errno::AGAIN) if would_block => return Ok(None),
        opened => judge.found(Operation::Write, &lookup, judge.outcome(&verdict, opened))?,
    };
    Ok(Some(Answer::Descriptor {
        file,
        close_on_exec: flags.contains(OFlags::CLOEXEC),
    }))
}

/// Opens a file for reading, where no mount hides anything. Also says whether it is a FIFO whose
/// reader must wait for a writer.
pub fn read(judge: &Judge, caller: &Caller<'_>, at: At, flags: OFlags) -> Result<(OwnedFd, bool)> {
    let lookup = Lookup::read(caller, at)?;
    let reached = lookup.reach(!flags.contains(OFlags::NOFOLLOW))?;
    let path = match &reached {
        Reached::Entry(entry) => caller.proc.path_of(&entry.folder)?.join(&entry.name),
        Reached::File(file) => caller.proc.path_of(file)?,
    };
    caller.proc.refuse_own(&path)?;
    if judge.rules.hides(&path).is_some() || host::may_use_terminal(caller, &path) == Some(false) {
        return Err(Errno::ACCESS);
    }
    let would_block = !flags.contains(OFlags::NONBLOCK);
    let file = open_at_once(caller, &reached, &path, flags, would_block, Mode::empty())?;
    let waits = would_block
        && path.is_absolute()
        && FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) == FileType::Fifo;
    Ok((file, waits))
}

/// Whether a FIFO has a writer or has had one. Nothing is taken from it.
pub fn has_writer(fifo: &OwnedFd) -> bool {
    let peek = |(_reader, writer): (OwnedFd, OwnedFd)| {
        rustix::pipe::tee(fifo, writer, 1, SpliceFlags::NONBLOCK)
    };
    rustix::pipe::pipe().and_then(peek) != Ok(0) || files::is_readable(fifo)
}

/// The guard must never wait, nor gain a terminal.
fn open_at_once(
    caller: &Caller<'_>,
    reached: &Reached,
    path: &Path,
    flags: OFlags,
    would_block: bool,
    mode: Mode,
) -> Result<OwnedFd> {
    let mut own_flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
    own_flags.set(
        OFlags::NONBLOCK,
        would_block || flags.contains(OFlags::NONBLOCK),
    );
    let file = match reached {
        _ if path.as_os_str() == "/dev/tty" => {
            rustix::fs::openat(CWD, caller.terminal()?, own_flags, mode)
        }
        Reached::Entry(entry) => rustix::fs::openat(
            &entry.folder,
            entry.written(),
            own_flags | OFlags::NOFOLLOW,
            mode,
        ),
        Reached::File(file) => reopen(caller, file, own_flags, mode),
    }?;
    if would_block {
        rustix::fs::fcntl_setfl(&file, flags)?;
    }
    Ok(file)
}

pub fn reopen(caller: &Caller<'_>, file: impl AsFd, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    let (folder, name) = caller.proc.name_of(&file);
    rustix::fs::openat(folder, name, flags - OFlags::NOFOLLOW, mode)
}
