//! Measuring and removing a tree that someone hostile has made.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::files;

/// What an empty file is charged, as in a tmpfs whose inodes are limited.
const LEAST_FILE_BYTES: u64 = 1024;

/// Folders can be nested past the longest path, so the walk goes on from a descriptor whenever a path
/// grows long. If it runs out of those, the tree counts as huge.
pub fn bytes_used(path: &Path) -> u64 {
    const LONG_PATH_BYTES: usize = 2048;
    let (mut bytes, mut folders) = (0, vec![(None::<Rc<OwnedFd>>, path.to_owned())]);
    while let Some((mut start, mut folder)) = folders.pop() {
        let from = start.as_deref().map_or(CWD, AsFd::as_fd);
        let opened = files::open(from, &folder, OFlags::DIRECTORY | OFlags::NOFOLLOW);
        let (names, opened) = match opened.and_then(|opened| Ok((names_in(&opened)?, opened))) {
            Ok((names, opened)) => (names, Rc::new(opened)),
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return u64::MAX / 2,
            Err(_) => continue,
        };
        if folder.as_os_str().len() > LONG_PATH_BYTES {
            (start, folder) = (Some(opened.clone()), PathBuf::new());
        }
        for name in names {
            let Ok(stat) = rustix::fs::statat(&opened, &name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let mut share = (stat.st_blocks * 512).unsigned_abs();
            if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
                folders.push((
                    start.clone(),
                    folder.join(OsStr::from_bytes(name.as_bytes())),
                ));
            } else {
                share /= (stat.st_nlink as i64).max(1).unsigned_abs();
            }
            bytes += share.max(LEAST_FILE_BYTES);
        }
    }
    bytes
}

/// Its maker may have closed its folders, or nested them deeper than any stack or descriptor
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

/// Through a descriptor, since someone may be able to put a link in a folder's place.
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
