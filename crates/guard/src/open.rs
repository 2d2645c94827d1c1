//! Opening a file on the command's behalf.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, Stat, StatVfsMountFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::SpliceFlags;

use crate::caller::Caller;
use crate::event::Operation;
use crate::git::{self, Drafts};
use crate::hard_links;
use crate::judge::{Judge, OUTSIDE, Verdict};
use crate::masks::Masks;
use crate::reach::{self, Reach};
use crate::request::At;
use crate::resolve::{Lookup, Reached};
use fumehood_plan::rules::git::layout::Slot;
use fumehood_sys::files;
use fumehood_sys::notify::Answer;

/// What any user may read of a process, and a list of processes needs. The kernel decides how much of
/// `stat` to show by who reads it, and not by who opened it.
const PUBLIC_FACTS: &[&str] = &["stat", "statm", "status", "comm"];

/// `None` for a FIFO that has no reader yet.
pub fn open(
    judge: &Judge,
    drafts: &mut Drafts,
    caller: &Caller<'_>,
    at: At,
    mut flags: OFlags,
    mode: u32,
) -> Result<Option<Answer>> {
    let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
    let path = caller.string(at.path)?;
    let nameless = flags
        .contains(OFlags::TMPFILE)
        .then(|| caller.proc.redirects.for_nameless_file(&path));
    let lookup = Lookup::of(caller, at.folder, nameless.flatten().unwrap_or(path));
    let mut reached = judge.found(
        Operation::Write,
        &lookup,
        lookup.reach(!is_exclusive && !flags.contains(OFlags::NOFOLLOW)),
    )?;
    // A file that is about to be made needs no look.
    let looked = std::cell::OnceCell::new();
    let stat = || *looked.get_or_init(|| reached.stat());
    let mut verdict = match &reached {
        Reached::Entry(entry) => judge.by_inode_too(judge.of_entry(caller, entry)?, stat),
        Reached::File(file) => judge.of_file(caller, file)?,
    };
    if verdict.label == Some(OUTSIDE)
        && reach::may_use_terminal(caller, &verdict.path)
            .unwrap_or(Reach::is_harmless_device(&verdict.path))
    {
        verdict.label = None;
    }
    if matches!(reached, Reached::Entry(_))
        && let Some(answer) = drafts.open(judge, caller, &verdict, flags)
    {
        return answer.map(Some);
    }
    // What would have failed without the rule is no denial.
    match (verdict.label.is_some() || verdict.place.is_some()).then(stat) {
        Some(Ok(_)) if is_exclusive => return Err(Errno::EXIST),
        Some(Err(Errno::NOENT)) if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
        Some(Ok(_)) if verdict.label.is_none() => {}
        found => match &verdict.place {
            Some(place) => {
                git::allow_new(judge, &verdict, place, FileType::RegularFile)?;
                // The host's git may take a lock at any moment.
                if place.slot == Slot::Lock && matches!(found, Some(Err(_))) {
                    flags |= OFlags::EXCL;
                }
            }
            None => judge.enforce(Operation::Write, &verdict)?,
        },
    }
    // A folder can be opened too, by `O_TMPFILE` or `O_PATH`, and is not the run's own for that.
    let is_new = verdict.place.is_none() || stat().is_err();
    if let Some(found) = (!is_exclusive).then(stat).and_then(Result::ok)
        && let Some(copy) = prepare_existing(judge, caller, &reached, &verdict, &found)?
    {
        reached = Reached::File(copy);
    }

    let would_block = !flags.contains(OFlags::NONBLOCK) && !is_exclusive;
    let mode = Mode::from_bits_retain(mode & 0o7777);
    let opened = open_at_once(caller, &reached, &verdict.path, flags, would_block, mode);
    let is_fifo = || {
        reached
            .stat()
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
    };
    let file = match opened {
        Err(Errno::NXIO) if would_block && is_fifo() => return Ok(None),
        // Someone holds a lease, and has been told to give it up.
        Err(Errno::AGAIN) if would_block => return Ok(None),
        opened => judge.found(Operation::Write, &lookup, judge.outcome(&verdict, opened))?,
    };
    if is_new {
        git::has_made(judge, &verdict);
    }
    judge.note_git(&verdict);
    Ok(Some(Answer::Descriptor {
        file,
        close_on_exec: flags.contains(OFlags::CLOEXEC),
    }))
}

/// Does what the kernel would leave undone for a file that exists. Returns a copy to open instead, if
/// the file has a name elsewhere.
fn prepare_existing(
    judge: &Judge,
    caller: &Caller<'_>,
    reached: &Reached,
    verdict: &Verdict,
    stat: &Stat,
) -> Result<Option<OwnedFd>> {
    let mode = Mode::from_raw_mode(stat.st_mode);
    refuse_device(judge, &verdict.path, stat)?;
    match FileType::from_raw_mode(stat.st_mode) {
        // A read-only mount does not stop a write to a FIFO.
        FileType::Fifo if verdict.path.is_absolute() => {
            let mount = rustix::fs::fstatvfs(reached.handle()?)?;
            if mount.f_flag.contains(StatVfsMountFlags::RDONLY) {
                return judge.outcome(verdict, Err(Errno::ROFS));
            }
        }
        _ if hard_links::is_shared(judge, verdict, stat) => {
            let file = reached.handle()?;
            let (folder, name) = caller.proc.name_of(&file);
            judge.outcome(
                verdict,
                rustix::fs::accessat(folder, name, Access::WRITE_OK, AtFlags::empty()),
            )?;
            return hard_links::unshare(judge, verdict, stat).map(Some);
        }
        // A write takes these bits away, but not one through a mapping.
        FileType::RegularFile if mode.intersects(Mode::SUID | Mode::SGID) => {
            let file = reached.handle()?;
            let (folder, name) = caller.proc.name_of(&file);
            let cleared = rustix::fs::chmodat(
                folder,
                name,
                mode - Mode::SUID - Mode::SGID,
                AtFlags::empty(),
            );
            judge.outcome(verdict, cleared)?;
        }
        _ => {}
    }
    Ok(None)
}

/// Landlock allows whatever is beneath a granted folder, where a mount would have `nodev`.
fn refuse_device(judge: &Judge, real: &Path, stat: &Stat) -> Result<()> {
    let kind = FileType::from_raw_mode(stat.st_mode);
    let is_device = kind.is_char_device() || kind.is_block_device();
    match &judge.reach {
        Some(reach) if is_device && !reach.has_device_at(real) => Err(Errno::ACCESS),
        _ => Ok(()),
    }
}

/// Opens a file for reading, where no mount hides anything. Also says whether it is a FIFO whose
/// reader must wait for a writer.
pub fn read(
    judge: &Judge,
    masks: &mut Masks,
    lookup: &Lookup<'_>,
    flags: OFlags,
) -> Result<(OwnedFd, bool)> {
    let caller = lookup.caller;
    let reached = lookup.reach(!flags.contains(OFlags::NOFOLLOW))?;
    let path = match &reached {
        Reached::Entry(entry) => caller.proc.path_of(&entry.folder)?.join(&entry.name),
        Reached::File(file) => caller.proc.path_of(file)?,
    };
    if !PUBLIC_FACTS.iter().any(|it| path.ends_with(it)) {
        caller.proc.refuse_own(&path)?;
    }
    if judge.rules.opens(&path) {
        return Ok((masks.open(&judge.rules, caller, &path, flags)?, false));
    }
    let stat = reached.stat()?;
    // Landlock goes by inode, so it would allow a second mount of a grant, where no rule's path leads.
    let is_shown = (judge.reach.as_ref()).is_none_or(|reach| reach.may_read(&path));
    let is_hidden = judge.hides(&path).is_some()
        || matches!(&reached, Reached::File(file) if judge.hides_open(file).is_some());
    if !is_shown || is_hidden || reach::may_use_terminal(caller, &path) == Some(false) {
        return Err(Errno::ACCESS);
    }
    refuse_device(judge, &path, &stat)?;
    let would_block = !flags.contains(OFlags::NONBLOCK);
    let file = open_at_once(caller, &reached, &path, flags, would_block, Mode::empty())?;
    let waits =
        would_block && path.is_absolute() && FileType::from_raw_mode(stat.st_mode).is_fifo();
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
