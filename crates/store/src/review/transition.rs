//! Takes paths in the project from one version to another. It can be repeated from any point, and in
//! either direction, and it changes no path that is at neither version.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use fumehood_plan::names::TEMPORARY;
use fumehood_plan::planted;
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::version::{Objects, Version};
use crate::error::{Doing, Result};
use crate::tree::Tree;

pub struct Step<'a> {
    pub path: &'a Path,
    pub from: Option<&'a Version>,
    pub to: Option<&'a Version>,
}

/// Is called before each change, so that a test can fail it.
pub type Pause<'a> = &'a mut dyn FnMut() -> io::Result<()>;

/// `steps` are in the order of their paths. Returns whether each could be taken.
pub fn make(
    project: &Tree,
    objects: &Objects,
    steps: &[Step<'_>],
    pause: Pause<'_>,
) -> Result<Vec<bool>> {
    let mut taken = vec![true; steps.len()];
    for (step, is_taken) in steps.iter().zip(&mut taken).rev() {
        *is_taken =
            clear(project, step, pause).doing(format_args!("remove {}", step.path.display()))?;
    }
    for (step, is_taken) in steps.iter().zip(&mut taken).filter(|(_, it)| **it) {
        *is_taken = put(project, objects, step, pause)
            .doing(format_args!("write {}", step.path.display()))?;
    }
    Ok(taken)
}

fn is_folder(version: Option<&Version>) -> bool {
    version.is_some_and(Version::is_folder)
}

/// Whether the old version must be gone before the new can come.
fn needs_clearing(step: &Step<'_>) -> bool {
    step.to.is_none() || is_folder(step.from) != is_folder(step.to)
}

fn clear(project: &Tree, step: &Step<'_>, pause: Pause<'_>) -> io::Result<bool> {
    let Ok((folder, name)) = project.parent(step.path) else {
        return Ok(true);
    };
    let _ = rustix::fs::unlinkat(&folder, TEMPORARY, AtFlags::empty());
    if !needs_clearing(step) {
        return Ok(true);
    }
    let now = Version::at(project, step.path)?;
    if now.is_none() || (is_folder(now.as_ref()) && is_folder(step.to)) || now.as_ref() == step.to {
        return Ok(true);
    }
    let flags = match is_folder(now.as_ref()) {
        true if is_folder(step.from) => AtFlags::REMOVEDIR,
        false if now.as_ref() == step.from => AtFlags::empty(),
        _ => return Ok(false),
    };
    pause()?;
    match rustix::fs::unlinkat(folder, name, flags) {
        // It holds what is hidden, ignored or the user's own.
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(step.to.is_none()),
        removed => Ok(removed.map(|()| true)?),
    }
}

fn put(project: &Tree, objects: &Objects, step: &Step<'_>, pause: Pause<'_>) -> io::Result<bool> {
    let Some(to) = step.to else { return Ok(true) };
    let now = Version::at(project, step.path)?;
    let is_expected = now.as_ref() == step.from
        || (now.is_none() && needs_clearing(step))
        || (is_folder(now.as_ref()) && to.is_folder() && !is_folder(step.from));
    if now.as_ref() == Some(to) || !is_expected {
        return Ok(now.as_ref() == Some(to));
    }
    let (folder, name) = match project.parent(step.path) {
        Err(error)
            if matches!(
                error.raw_os_error().map(Errno::from_raw_os_error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
            ) =>
        {
            return Ok(false);
        }
        opened => opened?,
    };
    pause()?;
    match to {
        Version::Folder { mode } => {
            if now.is_none() {
                rustix::fs::mkdirat(&folder, name, Mode::RWXU)?;
                give_away(&folder, name)?;
            }
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let made = rustix::fs::openat(&folder, name, flags, Mode::empty())?;
            // A shared project's folders pass their group on.
            let inherited = rustix::fs::fstat(&made)?.st_mode & 0o3000;
            rustix::fs::fchmod(made, Mode::from(mode | inherited))?;
            return Ok(true);
        }
        Version::Link(target) => {
            rustix::fs::symlinkat(&target.0, &folder, TEMPORARY)?;
            mark_as_a_commands(&folder)?;
        }
        Version::File { mode, .. } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(&folder, TEMPORARY, flags, Mode::RUSR)?);
            io::copy(&mut objects.open(to)?, &mut file)?;
            rustix::fs::fchmod(&file, Mode::from(*mode))?;
        }
        Version::Other => return Ok(false),
    }
    give_away(&folder, TEMPORARY.as_ref())?;
    pause()?;
    rustix::fs::renameat(&folder, TEMPORARY, &folder, name)?;
    Ok(true)
}

/// What root makes in a project is its owner's.
fn give_away(folder: &OwnedFd, name: &OsStr) -> rustix::io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let owner = rustix::fs::fstat(folder)?;
    let (uid, gid) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
    rustix::fs::chownat(
        folder,
        name,
        Some(uid),
        Some(gid),
        AtFlags::SYMLINK_NOFOLLOW,
    )
}

/// As the guard does, so that a later run does not take the link for the user's.
fn mark_as_a_commands(folder: &OwnedFd) -> rustix::io::Result<()> {
    let stat = rustix::fs::statat(folder, TEMPORARY, AtFlags::SYMLINK_NOFOLLOW)?;
    let times = planted::marked_times(&stat);
    rustix::fs::utimensat(folder, TEMPORARY, &times, AtFlags::SYMLINK_NOFOLLOW)
}
