//! Making, removing and moving names, on the command's behalf.

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::event::Operation;
use crate::judge::{Judge, OUTSIDE, Verdict};
use crate::request::{At, Kind, Subject};
use crate::resolve::{self, Entry, Lookup};
use crate::{git, hard_links, lower, open};
use fumehood_plan::planted;
use fumehood_plan::rules::git::{layout::Slot, read_file};

const MAX_COMPARED_BYTES: u64 = 1 << 20;

fn locate(judge: &Judge, caller: &Caller<'_>, at: At) -> Result<(Entry, Verdict)> {
    let lookup = Lookup::read(caller, at)?;
    let entry = judge.found(Operation::Write, &lookup, lookup.entry())?;
    let verdict = judge.of_entry(caller, &entry)?;
    Ok((entry, verdict))
}

/// `mkdir -p` on what exists is no denial.
pub fn allow_new(judge: &Judge, entry: &Entry, verdict: &Verdict, kind: FileType) -> Result<()> {
    let is_symlink = kind == FileType::Symlink;
    if (verdict.label.is_some() || verdict.place.is_some() || is_symlink) && entry.stat().is_ok() {
        return Err(Errno::EXIST);
    }
    match &verdict.place {
        Some(place) => git::allow_new(judge, verdict, place, kind),
        None if is_symlink => judge.enforce_for_link(verdict),
        None => judge.enforce(Operation::Write, verdict),
    }
}

pub fn make(judge: &Judge, caller: &Caller<'_>, at: At, kind: Kind) -> Result<()> {
    let (entry, verdict) = locate(judge, caller, at)?;
    let allow = |kind| allow_new(judge, &entry, &verdict, kind);
    let (folder, name) = (&entry.folder, entry.written());
    let permissions = |mode: u32| Mode::from_bits_retain(mode & 0o7777);
    let made = match kind {
        Kind::Folder { mode } if git::checkout::tree_around(judge, &verdict).is_some() => {
            let made = rustix::fs::mkdirat(folder, name, permissions(mode));
            made.map(|()| git::checkout::note(judge, &verdict.path))
        }
        Kind::Folder { mode } => {
            allow(FileType::Directory)?;
            rustix::fs::mkdirat(folder, name, permissions(mode))
        }
        Kind::Node { mode, device } => {
            let kind = if mode & libc::S_IFMT == 0 {
                FileType::RegularFile
            } else {
                FileType::from_raw_mode(mode)
            };
            allow(kind)?;
            rustix::fs::mknodat(folder, name, kind, permissions(mode), device.into())
        }
        Kind::Symlink { target } => {
            let target = caller.string(target)?;
            // `git init` learns whether links work from one that leads nowhere.
            let is_probe = verdict
                .place
                .as_ref()
                .is_some_and(|place| place.slot == Slot::Probe);
            allow(if is_probe && target == b"testing" {
                FileType::RegularFile
            } else {
                FileType::Symlink
            })?;
            rustix::fs::symlinkat(target, folder, name).map(|()| mark_link(judge, &verdict))
        }
    };
    judge.outcome(&verdict, made)?;
    git::has_made(judge, &verdict);
    Ok(())
}

/// Lets a later run know a link, if that is what is there, for a command's. A file system with coarse times keeps no mark.
pub fn mark_link(judge: &Judge, verdict: &Verdict) {
    let mark = || {
        let entry = Entry::at(&verdict.path)?;
        let stat = entry.stat()?;
        if !FileType::from_raw_mode(stat.st_mode).is_symlink() {
            return Ok(());
        }
        let times = planted::marked_times(&stat);
        rustix::fs::utimensat(
            &entry.folder,
            &entry.name,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )
    };
    if judge.is_in_write_grant(&verdict.path) {
        let _ = mark();
    }
}

pub fn link(judge: &Judge, caller: &Caller<'_>, from: Subject, to: At) -> Result<()> {
    let file = resolve::subject(caller, from)?;
    let (entry, verdict) = locate(judge, caller, to)?;
    let (source, destination) = (rustix::fs::fstat(&file)?, rustix::fs::fstat(&entry.folder)?);
    let origin = judge.of_file(caller, &file)?;
    let slot = |verdict: &Verdict| verdict.place.as_ref().map(|place| place.slot);
    let is_in_store = matches!(slot(&origin), Some(Slot::Sealed(_) | Slot::Lock));
    if let (Some(place), Some(Slot::Sealed(what))) = (&verdict.place, slot(&verdict))
        && (is_in_store || origin.label.is_none())
        && FileType::from_raw_mode(source.st_mode) == FileType::RegularFile
    {
        if entry.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        let file = open::reopen(
            caller,
            &file,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let (entry, verdict) = (&entry, &verdict);
        return git::Arrival {
            judge,
            entry,
            verdict,
            place,
        }
        .of(what, &file.into());
    }
    // Tools such as `git clone` try a link and then copy, which is no denial.
    // The kernel judges the rest, since on overlayfs a file's device need not be its folder's.
    if origin
        .label
        .is_some_and(|label| label == OUTSIDE || is_in_store || source.st_dev != destination.st_dev)
        && verdict.label.or(judge.hides(&origin.path)).is_none()
    {
        return Err(Errno::XDEV);
    }
    allow_new(
        judge,
        &entry,
        &verdict,
        FileType::from_raw_mode(source.st_mode),
    )?;
    // A second name would be a way to write to it.
    judge.enforce(Operation::Write, &origin)?;
    if let Some(place) = &verdict.place {
        git::allow_arrival(judge, &origin, &source, &verdict, place)?;
    }
    judge.refuse_crossing(&origin, &verdict)?;
    let is_shared = hard_links::is_shared(judge, &origin, &source);
    let (folder, name) = caller.proc.name_of(&file);
    let linked = rustix::fs::linkat(
        folder,
        name,
        &entry.folder,
        entry.written(),
        AtFlags::SYMLINK_FOLLOW,
    );
    judge.outcome(&verdict, linked)?;
    if FileType::from_raw_mode(source.st_mode).is_symlink() {
        mark_link(judge, &verdict);
    }
    git::has_made(judge, &verdict);
    // A second name is a way to write to it.
    [&origin, &verdict]
        .into_iter()
        .for_each(|it| judge.note_git(it));
    if !is_shared && judge.is_in_write_grant(&origin.path) {
        judge
            .made
            .borrow_mut()
            .hard_linked
            .insert((source.st_dev, source.st_ino));
    }
    Ok(())
}

pub fn remove(judge: &Judge, caller: &Caller<'_>, at: At, flags: AtFlags) -> Result<()> {
    let (entry, verdict) = locate(judge, caller, at)?;
    if verdict.label.is_some() || verdict.place.is_some() {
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
    match &verdict.place {
        Some(place) => git::allow_removal(judge, &verdict, place)?,
        None if judge.made.borrow().checked_out.contains(&verdict.path) => {}
        None => judge.enforce(Operation::Remove, &verdict)?,
    }
    judge.refuse_mount_point(&verdict)?;
    match rustix::fs::unlinkat(&entry.folder, entry.written(), flags) {
        Err(Errno::ROFS) if entry.stat().is_err() => Err(Errno::ROFS),
        removed => judge
            .outcome(&verdict, removed)
            .map(|()| git::has_removed(judge, &verdict)),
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
    let is_own_lock = || judge.made.borrow().locks.contains(&old.path);
    if new.label.is_some() && new.place.is_none() && (old.label.is_none() || is_own_lock()) {
        if flags.contains(RenameFlags::NOREPLACE) && destination.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        // Git rewrites its config, unchanged, whenever a branch is deleted or renamed, and the caller
        // may have protected that.
        if flags.is_empty()
            && new.label != Some(OUTSIDE)
            && judge.hides(&new.path).is_none()
            && have_same_contents(&source, &old, &destination, &new)
        {
            git::has_removed(judge, &old);
            return rustix::fs::unlinkat(&source.folder, source.written(), AtFlags::empty());
        }
    }
    if old.place.is_some() || new.place.is_some() {
        return git::rename(judge, (&source, &old), (&destination, &new), flags);
    }
    judge.enforce_for_move(&moved, &old, &new)?;
    if flags.contains(RenameFlags::EXCHANGE) {
        judge.enforce_for_move(&destination.stat()?, &new, &old)?;
    }
    judge.refuse_mount_point(&old)?;
    judge.refuse_mount_point(&new)?;
    judge.refuse_crossing(&old, &new)?;
    let rename = || {
        let (from, to) = (source.written(), destination.written());
        rustix::fs::renameat_with(&source.folder, from, &destination.folder, to, flags)
    };
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    let renamed = match rename() {
        // A write grant may be on an overlay too, but no rule would judge its rebuilding.
        Err(Errno::XDEV)
            if judge.is_in_own_layers(&old.path)
                && lower::lift(&source, &destination, is_exchange)? =>
        {
            rename()
        }
        renamed => renamed,
    };
    judge.outcome(&new, renamed)?;
    // Under another name, the user's own link is the command's.
    if FileType::from_raw_mode(moved.st_mode).is_symlink() {
        mark_link(judge, &new);
    }
    if is_exchange {
        mark_link(judge, &old);
    }
    Ok(())
}

fn have_same_contents(source: &Entry, old: &Verdict, destination: &Entry, new: &Verdict) -> bool {
    let contents = |entry: &Entry, verdict: &Verdict| {
        entry
            .stat()
            .ok()
            .filter(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)?;
        read_file(&verdict.path, MAX_COMPARED_BYTES).ok()
    };
    contents(source, old).is_some_and(|first| Some(first) == contents(destination, new))
}
