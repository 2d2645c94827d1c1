//! Overlayfs refuses to move a folder that a lower layer has. Programs such as git then give up, so the
//! guard first rebuilds the folder in the upper layer.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, StatxFlags};
use rustix::io::{Errno, Result};

use crate::replace::times_of;
use crate::resolve::Entry;

/// Each level holds two descriptors.
const MAX_DEPTH: usize = 200;

/// Call it when a rename between the two has failed with `EXDEV`. Returns whether to try again.
pub fn lift(source: &Entry, destination: &Entry, is_exchange: bool) -> Result<bool> {
    let mount = |entry: &Entry| {
        rustix::fs::statx(&entry.folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)
            .map(|it| it.stx_mnt_id)
    };
    let is_overlay = rustix::fs::fstatfs(&source.folder)?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
    if !is_overlay || mount(source)? != mount(destination)? {
        return Ok(false);
    }
    for entry in [source]
        .into_iter()
        .chain(is_exchange.then_some(destination))
    {
        if FileType::from_raw_mode(entry.stat()?.st_mode).is_dir() {
            // If the sandbox is killed meanwhile, what has been moved stays in plain sight.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let name = format!("fumehood-moving-{:x}", now.as_nanos());
            let (folder, temporary) = (&entry.folder, OsStr::new(&name));
            let moved = move_tree((folder, &entry.name), (folder, temporary), 0);
            // After a failure, as on a full disk, what had been moved goes back.
            let back = move_tree((folder, temporary), (folder, &entry.name), 0);
            moved.and(back)?;
        }
    }
    Ok(true)
}

type Place<'a> = (&'a OwnedFd, &'a OsStr);

fn open((folder, name): Place<'_>) -> Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::empty())
}

/// A folder that is at `to` already takes what is in `from`.
fn move_tree(from: Place<'_>, to: Place<'_>, depth: usize) -> Result<()> {
    match rustix::fs::renameat(from.0, from.1, to.0, to.1) {
        Err(Errno::XDEV | Errno::NOTEMPTY | Errno::ACCESS) if depth < MAX_DEPTH => {}
        moved => return moved,
    }
    let old = open(from)?;
    let stat = rustix::fs::fstat(&old)?;
    match rustix::fs::mkdirat(to.0, to.1, Mode::RWXU) {
        Err(Errno::EXIST) => {}
        made => made?,
    }
    let new = open(to)?;
    rustix::fs::fchmod(&old, Mode::RWXU).and(rustix::fs::fchmod(&new, Mode::RWXU))?;
    let names = Dir::read_from(old.as_fd())?.map(|entry| Ok(entry?.file_name().to_owned()));
    let moved = (names.collect::<Result<Vec<_>>>()?.iter())
        .map(|name| OsStr::from_bytes(name.as_bytes()))
        .filter(|name| *name != "." && *name != "..")
        .try_for_each(|name| move_tree((&old, name), (&new, name), depth + 1));
    rustix::fs::fchmod(&new, Mode::from(stat.st_mode & 0o1777))?;
    rustix::fs::futimens(&new, &times_of(&stat))?;
    moved.and_then(|()| rustix::fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR))
}
