//! Making, removing and moving names, on the command's behalf.

use rustix::fs::{AtFlags, FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::event::Operation;
use super::judge::{Judge, OUTSIDE, Verdict};
use super::request::{At, Kind, Subject};
use super::resolve::{self, Entry, Lookup};
use crate::rules::git::read_file;

const MAX_COMPARED_BYTES: u64 = 1 << 20;

fn locate(judge: &Judge, caller: &Caller<'_>, at: At) -> Result<(Entry, Verdict)> {
    let lookup = Lookup::read(caller, at)?;
    let entry = judge.found(Operation::Write, &lookup, lookup.entry())?;
    let verdict = judge.of_entry(caller, &entry)?;
    Ok((entry, verdict))
}

/// `mkdir -p` on what exists is no denial.
pub fn allow_new(judge: &Judge, entry: &Entry, verdict: &Verdict, is_symlink: bool) -> Result<()> {
    if (verdict.label.is_some() || is_symlink) && entry.stat().is_ok() {
        return Err(Errno::EXIST);
    }
    if is_symlink {
        judge.enforce_for_link(verdict)
    } else {
        judge.enforce(Operation::Write, verdict)
    }
}

pub fn make(judge: &Judge, caller: &Caller<'_>, at: At, kind: Kind) -> Result<()> {
    let (entry, verdict) = locate(judge, caller, at)?;
    allow_new(
        judge,
        &entry,
        &verdict,
        matches!(kind, Kind::Symlink { .. }),
    )?;
    let (folder, name) = (&entry.folder, entry.written());
    let permissions = |mode: u32| Mode::from_bits_retain(mode & 0o7777);
    let made = match kind {
        Kind::Folder { mode } => rustix::fs::mkdirat(folder, name, permissions(mode)),
        Kind::Node { mode, device } => {
            let kind = if mode & libc::S_IFMT == 0 {
                FileType::RegularFile
            } else {
                FileType::from_raw_mode(mode)
            };
            rustix::fs::mknodat(folder, name, kind, permissions(mode), device.into())
        }
        Kind::Symlink { target } => rustix::fs::symlinkat(caller.string(target)?, folder, name),
    };
    judge.outcome(&verdict, made)
}

pub fn link(judge: &Judge, caller: &Caller<'_>, from: Subject, to: At) -> Result<()> {
    let file = resolve::subject(caller, from)?;
    let (entry, verdict) = locate(judge, caller, to)?;
    let (source, destination) = (rustix::fs::fstat(&file)?, rustix::fs::fstat(&entry.folder)?);
    let origin = judge.of_file(caller, &file)?;
    // Tools such as `git clone` try a link and then copy, which is no denial.
    // The kernel judges the rest, since on overlayfs a file's device need not be its folder's.
    if origin
        .label
        .is_some_and(|label| label == OUTSIDE || source.st_dev != destination.st_dev)
        && verdict.label.or(judge.rules.hides(&origin.path)).is_none()
    {
        return Err(Errno::XDEV);
    }
    allow_new(
        judge,
        &entry,
        &verdict,
        FileType::from_raw_mode(source.st_mode) == FileType::Symlink,
    )?;
    // A second name would be a way to write to it.
    judge.enforce(Operation::Write, &origin)?;
    let (folder, name) = caller.proc.name_of(&file);
    judge.outcome(
        &verdict,
        rustix::fs::linkat(
            folder,
            name,
            &entry.folder,
            entry.written(),
            AtFlags::SYMLINK_FOLLOW,
        ),
    )
}

pub fn remove(judge: &Judge, caller: &Caller<'_>, at: At, flags: AtFlags) -> Result<()> {
    let (entry, verdict) = locate(judge, caller, at)?;
    if verdict.label.is_some() {
        // What would have failed without the rule is no denial: git prunes by trying each parent.
        let is_folder = FileType::from_raw_mode(entry.stat()?.st_mode) == FileType::Directory;
        let is_filled =
            || std::fs::read_dir(&verdict.path).is_ok_and(|mut names| names.next().is_some());
        match (is_folder, flags.contains(AtFlags::REMOVEDIR)) {
            (true, false) => return Err(Errno::ISDIR),
            (true, true) if is_filled() => return Err(Errno::NOTEMPTY),
            _ => {}
        }
    }
    judge.enforce(Operation::Remove, &verdict)?;
    match rustix::fs::unlinkat(&entry.folder, entry.written(), flags) {
        Err(Errno::ROFS) if entry.stat().is_err() => Err(Errno::ROFS),
        removed => judge.outcome(&verdict, removed),
    }
}

pub fn rename(
    judge: &Judge,
    caller: &Caller<'_>,
    from: At,
    to: At,
    flags: RenameFlags,
) -> Result<()> {
    let (source, old) = locate(judge, caller, from)?;
    let (destination, new) = locate(judge, caller, to)?;
    if [&source, &destination]
        .iter()
        .any(|entry| entry.name == "." || entry.name == "..")
    {
        return Err(Errno::BUSY);
    }
    let moved = source.stat()?;
    if new.label.is_some() && old.label.is_none() {
        if flags.contains(RenameFlags::NOREPLACE) && destination.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        // Git rewrites its config, unchanged, whenever a branch is deleted or renamed.
        if flags.is_empty()
            && new.label != Some(OUTSIDE)
            && judge.rules.hides(&new.path).is_none()
            && have_same_contents(&source, &old, &destination, &new)
        {
            return rustix::fs::unlinkat(&source.folder, source.written(), AtFlags::empty());
        }
    }
    judge.enforce_for_move(&moved, &old, &new)?;
    if flags.contains(RenameFlags::EXCHANGE) {
        judge.enforce_for_move(&destination.stat()?, &new, &old)?;
    }
    let renamed = rustix::fs::renameat_with(
        &source.folder,
        source.written(),
        &destination.folder,
        destination.written(),
        flags,
    );
    judge.outcome(&new, renamed)
}

fn have_same_contents(source: &Entry, old: &Verdict, destination: &Entry, new: &Verdict) -> bool {
    let contents = |entry: &Entry, verdict: &Verdict| {
        entry
            .stat()
            .ok()
            .filter(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)?;
        read_file(&verdict.path, MAX_COMPARED_BYTES)
    };
    contents(source, old).is_some_and(|first| Some(first) == contents(destination, new))
}
