//! The scratch of a sandbox that has no mounts of its own: a private folder on the host.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::sources::open_without_links;
use crate::sys::files;

/// What an empty file is charged, as in the scratch of the other backend.
const LEAST_FILE_BYTES: u64 = 1024;

/// A path that nobody could have prepared.
pub fn choose() -> io::Result<PathBuf> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let name = format!("fumehood-{:016x}", u64::from_ne_bytes(random));
    Ok(std::env::temp_dir().canonicalize()?.join(name))
}

pub fn create(path: &Path) -> io::Result<OwnedFd> {
    let private = Mode::from(0o700);
    rustix::fs::mkdir(path, private)?;
    let folder = open_without_links(CWD, path)?;
    for name in ["home", "work", "tmp", "shm"] {
        rustix::fs::mkdirat(&folder, name, private)?;
    }
    Ok(folder)
}

pub fn bytes_used(path: &Path) -> u64 {
    let (mut bytes, mut folders) = (0, vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            let share = if metadata.is_dir() {
                0
            } else {
                metadata.blocks() * 512 / metadata.nlink().max(1)
            };
            bytes += share.max(LEAST_FILE_BYTES);
            folders.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    bytes
}

/// The command may have closed its folders, or nested them deeper than any stack or descriptor
/// table. So each is opened up, and its own folders are moved to the top to be emptied there.
pub fn remove(path: &Path) -> io::Result<()> {
    let top = open_up(CWD, path)?;
    let mut fresh_names = (0u64..).map(|number| number.to_string());
    let mut pending = names_in(&top)?;
    while let Some(name) = pending.pop() {
        if unlink(&top, &name)? {
            continue;
        }
        let folder = open_up(&top, &name)?;
        for inner in names_in(&folder)? {
            if unlink(&folder, &inner)? {
                continue;
            }
            open_up(&folder, &inner)?;
            for fresh in fresh_names.by_ref() {
                match rustix::fs::renameat_with(
                    &folder,
                    &inner,
                    &top,
                    &fresh,
                    RenameFlags::NOREPLACE,
                ) {
                    Err(Errno::EXIST) => continue,
                    moved => moved?,
                }
                pending.push(CString::new(fresh)?);
                break;
            }
        }
        rustix::fs::unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
    }
    Ok(rustix::fs::rmdir(path)?)
}

/// Returns false for a folder that is not empty.
fn unlink(folder: &OwnedFd, name: &CString) -> io::Result<bool> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => Ok(rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR).is_ok()),
        unlinked => Ok(unlinked.map(|()| true)?),
    }
}

/// Through a descriptor, since another run may be able to put a link in a folder's place.
fn open_up(parent: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let folder = files::open(
        parent,
        name,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW,
    )?;
    if rustix::fs::fstat(&folder)?.st_mode & 0o700 != 0o700 {
        rustix::fs::chmod(
            format!("/proc/self/fd/{}", folder.as_raw_fd()),
            Mode::from(0o700),
        )?;
    }
    files::open(folder, ".", OFlags::RDONLY)
}

fn names_in(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::new(folder.try_clone()?)? {
        let name = entry?.file_name().to_owned();
        names.extend((![c".", c".."].contains(&name.as_c_str())).then_some(name));
    }
    Ok(names)
}
