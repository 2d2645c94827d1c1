//! Which names may be made, removed and moved in a git folder.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use super::{checkout, config, contents, lifetime, pointer, sealed, store};
use crate::event::{IRREPLACEABLE, Operation};
use crate::hard_links;
use crate::judge::{Judge, Verdict};
use crate::replace::errno;
use crate::request::Change;
use crate::resolve::Entry;
use fumehood_plan::rules::git::layout::{self, Format, Kind, Place, Slot, has_head};
use fumehood_plan::rules::git::{Repository, read_open};

const NOT_GITS: &str =
    "git keeps no such file there, and would follow or obey it outside the sandbox";
const HOSTS_LOCK: &str = "this run did not make the lock, and a git outside may be about to use it; if it is stale, remove it outside";

/// Judges a new file or folder that is empty or is about to be filled.
pub fn allow_new(judge: &Judge, verdict: &Verdict, place: &Place, kind: FileType) -> Result<()> {
    let is_unborn = || place.kind == Kind::Submodule && !has_head(&place.folder);
    let allowed = match (kind, place.slot) {
        (_, Slot::Hook) => return judge.enforce(Operation::Write, verdict),
        (_, Slot::Nothing) if verdict.path.with_extension("").ends_with("MERGE_AUTOSTASH") => {
            Err("your next commit outside would apply it unseen: run `git stash` first".into())
        }
        (_, Slot::Nothing) => Err(NOT_GITS.into()),
        (_, Slot::Sealed(_)) => Err(sealed::IN_PLACE.into()),
        (FileType::Directory, Slot::Folder) if completes_a_git_folder(verdict, place) => {
            adopt(judge, place)
        }
        (FileType::Directory, Slot::Folder | Slot::FileOrFolder) => Ok(()),
        (FileType::Directory, Slot::Judged(Format::Reference))
            if verdict.path.starts_with(place.folder.join("refs")) =>
        {
            Ok(())
        }
        (FileType::Directory, Slot::Mark) => pointer::may_be_tree(judge, &verdict.path, None),
        // It may be a part of a submodule's name.
        (FileType::Directory, _) if is_unborn() => Ok(()),
        (FileType::RegularFile, Slot::File | Slot::FileOrFolder | Slot::Head | Slot::Probe) => {
            Ok(())
        }
        (FileType::RegularFile, Slot::Lock) if is_hosts_lock(judge, verdict) => {
            Err(HOSTS_LOCK.into())
        }
        (FileType::RegularFile, Slot::Lock) => Ok(()),
        (FileType::RegularFile, Slot::NewHead) => adopt(judge, place),
        _ => Err(NOT_GITS.into()),
    };
    allowed.map_err(|why| judge.deny_in_git_folder(Operation::Write, &verdict.path, why))
}

fn is_hosts_lock(judge: &Judge, verdict: &Verdict) -> bool {
    !judge.made.borrow().locks.contains(&verdict.path) && verdict.path.symlink_metadata().is_ok()
}

pub fn has_made(judge: &Judge, verdict: &Verdict) {
    let Some(place) = &verdict.place else {
        // Its working tree may lose its `.git` first.
        if verdict.path.ends_with(".gitmodules") {
            checkout::note(judge, &verdict.path);
        }
        return;
    };
    match place.slot {
        Slot::Lock => judge.made.borrow_mut().locks.extend([verdict.path.clone()]),
        Slot::Mark | Slot::NewHead => lifetime::note_new(judge, &place.folder),
        Slot::Folder if place.kind == Kind::Worktree && place.folder == verdict.path => {
            lifetime::note_new(judge, &place.folder)
        }
        _ => {}
    }
}

pub fn has_removed(judge: &Judge, verdict: &Verdict) {
    if verdict.place.is_some() || verdict.label.is_some() {
        judge.note_git(verdict);
        let mut made = judge.made.borrow_mut();
        made.checked_out.remove(&verdict.path);
        made.locks.remove(&verdict.path);
        made.repositories.remove(&verdict.path);
        made.begun.remove(&verdict.path);
    }
}

/// The `HEAD` may have been written where any name was free, as in the `refs` of a repository that has
/// since lost its own.
fn completes_a_git_folder(verdict: &Verdict, place: &Place) -> bool {
    let is_objects = |name: &OsStr| name.eq_ignore_ascii_case("objects");
    verdict.path.file_name().is_some_and(is_objects)
        && verdict.path.parent() == Some(&place.folder)
        && !place.folder.ends_with(".git")
        && has_head(&place.folder)
}

/// A folder that gets a `HEAD`, or `objects` beside one, becomes a git folder. So it may hold only
/// what `git init` puts there.
fn adopt(judge: &Judge, place: &Place) -> std::result::Result<(), String> {
    let refusal = "git would take the folder for a repository, and obey what is in it";
    let rules = &judge.rules;
    // The next run's walk would not find it there.
    let is_among_dependencies = rules
        .protected
        .is_lifted(&rules.protected.at(&place.folder));
    let is_begun = ["objects", "refs"]
        .iter()
        .any(|it| place.folder.join(it).is_dir());
    if place.kind == Kind::Main && (is_among_dependencies || !is_begun) {
        return Err(refusal.into());
    }
    pointer::may_be_tree(judge, &place.folder.join(".git"), None)?;
    let mut folders = vec![place.folder.clone()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).map_err(|_| refusal)? {
            let (path, kind) = entry
                .and_then(|it| Ok((it.path(), it.file_type()?)))
                .map_err(|_| refusal)?;
            let names = Vec::from_iter(path.strip_prefix(&place.folder).map_err(|_| refusal)?);
            let inner = layout::place(&place.folder, place.kind, &names);
            let is_plain = path
                .metadata()
                .is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 1);
            match inner.slot {
                _ if inner.folder != place.folder => return Err(refusal.into()),
                Slot::Folder | Slot::FileOrFolder if kind.is_dir() => folders.push(path),
                Slot::File | Slot::FileOrFolder | Slot::Head if kind.is_file() && is_plain => {}
                Slot::Judged(Format::Config | Format::Tables | Format::PackedRefs)
                    if kind.is_file() =>
                {
                    reseal(judge, &path, &inner)?
                }
                _ => return Err(refusal.into()),
            }
        }
    }
    Ok(())
}

/// The command wrote it while no rule held there, and may still have it open.
fn reseal(judge: &Judge, path: &Path, place: &Place) -> std::result::Result<(), String> {
    let entry = Entry::at(path).map_err(|it| it.to_string())?;
    let (bytes, stat) = read(&entry, Format::Config).map_err(|it| it.to_string())?;
    contents::judge(judge, path, place, None, &bytes)?;
    contents::put(&entry, Some(&stat), &bytes).map_err(|it| it.to_string())
}

fn read(entry: &Entry, format: Format) -> Result<(Vec<u8>, Stat)> {
    let file = entry.open_to_read(&entry.name).map_err(errno)?;
    let bytes = read_open(&file, contents::limit(format)).map_err(|_| Errno::FBIG)?;
    Ok((bytes, rustix::fs::fstat(file)?))
}

fn holds_git_folders(place: &Place) -> bool {
    let is_filled = |name| match fs::read_dir(place.folder.join(name)) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    };
    ["modules", "worktrees"].into_iter().any(is_filled)
}

pub fn allow_removal(judge: &Judge, verdict: &Verdict, place: &Place) -> Result<()> {
    let is_new = judge.made.borrow().holds(&verdict.path);
    let is_needed = verdict.path == place.folder.join("HEAD")
        || matches!(
            place.slot,
            Slot::Hook
                | Slot::Nothing
                | Slot::Mark
                | Slot::Judged(Format::Config | Format::GitDir | Format::CommonDir)
        );
    let is_lock = verdict
        .path
        .extension()
        .is_some_and(|ending| ending == "lock");
    let why = match place.slot {
        Slot::Lock
            if is_hosts_lock(judge, verdict) && !store::is_abandoned(place, &verdict.path) =>
        {
            HOSTS_LOCK
        }
        Slot::Sealed(what) => return sealed::drop_what_depends_on(what, &verdict.path),
        Slot::Mark if !verdict.path.is_dir() => {
            match pointer::keeps(judge, &verdict.path, is_new) {
                Some(why) => why,
                None => return pointer::untie(judge, &verdict.path),
            }
        }
        Slot::Head if !place.folder.ends_with(".git") && holds_git_folders(place) => {
            "the git folders inside it would lose their rules: remove them first"
        }
        Slot::Judged(Format::Config) if !config::may_go(place, &verdict.path) => config::KEEPS_HASH,
        _ if is_new || is_lock => return Ok(()),
        _ if place.kind == Kind::Worktree => match pointer::tree_named_in(judge, &place.folder) {
            Some(tree)
                if !judge.is_in_write_grant(&tree)
                    && judge.in_scratch(&tree).as_ref() != Some(&tree) =>
            {
                "its working tree is outside the sandbox, so git takes it for gone, and would delete its HEAD and index"
            }
            Some(tree) if is_needed && Repository::of_tree(&tree).is_some() => {
                "its working tree still needs it"
            }
            _ => return Ok(()),
        },
        Slot::Hook => return judge.enforce(Operation::Remove, verdict),
        _ if is_needed && (place.kind == Kind::Main || has_head(&place.folder)) => IRREPLACEABLE,
        _ => return Ok(()),
    };
    Err(judge.deny_in_git_folder(Operation::Remove, &verdict.path, why.into()))
}

/// Judges a change that leaves a file's contents as they are, or only shortens them.
pub fn allow_change(judge: &Judge, verdict: &Verdict, place: &Place, change: Change) -> Result<()> {
    match (place.slot, change) {
        (Slot::Lock, _) if !is_hosts_lock(judge, verdict) => Ok(()),
        // `git init` tries the execute bit. A file that could not be read would name nothing to protect.
        (Slot::Judged(_), Change::Mode(mode)) if mode & 0o400 != 0 => Ok(()),
        (_, Change::Times(..))
            if contents::is_index(place, &verdict.path) && judge.made.borrow().is_users(place) =>
        {
            let why = "the index's date decides which files `git status` reads";
            Err(judge.deny_in_git_folder(Operation::Write, &verdict.path, why.into()))
        }
        (Slot::Judged(_), Change::Times(..)) => Ok(()),
        (Slot::Sealed(_), _) if !matches!(change, Change::Length(_)) => Ok(()),
        _ => judge.enforce(Operation::Write, verdict),
    }
}

/// A rename that has an end in a git folder.
pub fn rename(
    judge: &Judge,
    (source, old): (&Entry, &Verdict),
    (destination, new): (&Entry, &Verdict),
    mut flags: RenameFlags,
) -> Result<()> {
    let moved = source.stat()?;
    let exists = destination.stat().is_ok();
    if exists && flags.contains(RenameFlags::NOREPLACE) {
        return Err(Errno::EXIST);
    }
    // Putting a copy in place and then removing the source would leave nothing.
    if (destination.stat()).is_ok_and(|it| (it.st_dev, it.st_ino) == (moved.st_dev, moved.st_ino)) {
        return Ok(());
    }
    let inside = if new.place.is_some() { new } else { old };
    if FileType::from_raw_mode(moved.st_mode) != FileType::RegularFile
        || !RenameFlags::NOREPLACE.contains(flags)
    {
        let why = "only a regular file may be moved into, out of or within a git folder";
        return Err(judge.deny_in_git_folder(Operation::Write, &inside.path, why.into()));
    }
    match &old.place {
        Some(place) => allow_removal(judge, old, place)?,
        None => judge.enforce(Operation::Remove, old)?,
    }
    match new
        .place
        .as_ref()
        .map(|place| (place, contents::format_of(place)))
    {
        Some((place, Some(format))) => {
            let (bytes, stat) = read(source, format)?;
            contents::commit(judge, destination, new, place, Some(&stat), &bytes)?;
            rustix::fs::unlinkat(&source.folder, &source.name, AtFlags::empty())?;
        }
        Some((
            place @ Place {
                slot: Slot::Sealed(what),
                ..
            },
            _,
        )) => {
            let file = source.open_to_read(&source.name).map_err(errno)?;
            let (entry, verdict) = (destination, new);
            sealed::Arrival {
                judge,
                entry,
                verdict,
                place,
            }
            .of(*what, &file)?;
            rustix::fs::unlinkat(&source.folder, &source.name, AtFlags::empty())?;
        }
        in_folder => {
            match in_folder {
                Some((place, _)) => {
                    allow_new(judge, new, place, FileType::RegularFile)?;
                    allow_arrival(judge, old, &moved, new, place)?;
                    // The host's git may take the lock at any moment.
                    flags.set(
                        RenameFlags::NOREPLACE,
                        place.slot == Slot::Lock && !exists || !flags.is_empty(),
                    );
                }
                None => judge.enforce(Operation::Write, new)?,
            }
            judge.refuse_crossing(old, new)?;
            let renamed = rustix::fs::renameat_with(
                &source.folder,
                source.written(),
                &destination.folder,
                destination.written(),
                flags,
            );
            judge.outcome(new, renamed)?;
            has_made(judge, new);
            judge.note_git(new);
        }
    }
    has_removed(judge, old);
    Ok(())
}

/// Git writes some of its files in place, which would reach a file's other names. It never so writes
/// an object.
pub fn allow_arrival(
    judge: &Judge,
    from: &Verdict,
    stat: &Stat,
    to: &Verdict,
    place: &Place,
) -> Result<()> {
    let is_object = ["objects", "lfs/objects"]
        .iter()
        .any(|it| to.path.starts_with(place.folder.join(it)));
    if !is_object && hard_links::is_shared(judge, from, stat) {
        return Err(hard_links::deny(judge, to));
    }
    Ok(())
}
