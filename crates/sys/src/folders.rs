//! Measuring and removing a tree that someone hostile has made.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::files;

/// What an empty file is charged, as in a tmpfs whose inodes are limited.
const LEAST_FILE_BYTES: u64 = 1024;

/// What a tree counts as if it cannot be walked.
pub const HUGE: u64 = u64::MAX / 2;

pub struct Usage {
    pub bytes: u64,
    /// Whether a folder was left out because its mode closes it.
    pub is_partial: bool,
}

pub fn bytes_used(path: &Path) -> u64 {
    usage(path).bytes
}

/// Where a path starts: at a folder, or else as any other does.
type Start = Option<Rc<OwnedFd>>;

fn at(start: &Start) -> BorrowedFd<'_> {
    start.as_deref().map_or(CWD, AsFd::as_fd)
}

pub fn usage(path: &Path) -> Usage {
    walk(path, |start, name| {
        files::open(at(start), name, OFlags::DIRECTORY | OFlags::NOFOLLOW)
    })
}

/// Opens each closed folder to its owner for as long as the walk takes. `None` if one is closed again meanwhile.
pub fn bytes_used_in_closed_folders_too(path: &Path) -> Option<u64> {
    let mut opened = Vec::new();
    let usage = walk(path, |start, name| {
        let folder = files::open_without_links(at(start), name)?;
        let stat = rustix::fs::fstat(&folder)?;
        let is_folder = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
        if is_folder
            && stat.st_mode & 0o500 != 0o500
            && set_mode(&folder, stat.st_mode | 0o500).is_ok()
        {
            opened.push((start.clone(), name.to_owned(), stat.st_ino, stat.st_mode));
        }
        files::open(&folder, ".", OFlags::RDONLY)
    });
    // The innermost first, while they can be reached. One that has changed since is left as it is.
    for (start, name, inode, mode) in opened.into_iter().rev() {
        if let Ok(folder) = files::open_without_links(at(&start), &name)
            && rustix::fs::fstat(&folder)
                .is_ok_and(|it| (it.st_ino, it.st_mode) == (inode, mode | 0o500))
        {
            let _ = set_mode(&folder, mode);
        }
    }
    Some(usage.bytes).filter(|bytes| !usage.is_partial && *bytes < HUGE)
}

/// Folders can be nested past the longest path, so the walk goes on from a descriptor whenever a path
/// grows long. If it runs out of those, the tree counts as huge.
fn walk(path: &Path, mut open: impl FnMut(&Start, &Path) -> io::Result<OwnedFd>) -> Usage {
    const LONG_PATH_BYTES: usize = 2048;
    let (mut bytes, mut is_partial) = (0, false);
    let mut folders = vec![(None, path.to_owned())];
    while let Some((mut start, mut folder)) = folders.pop() {
        let opened = open(&start, &folder);
        let (names, opened) = match opened.and_then(|opened| Ok((names_in(&opened)?, opened))) {
            Ok((names, opened)) => (names, Rc::new(opened)),
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                bytes = HUGE;
                break;
            }
            Err(error) => {
                is_partial |= error.raw_os_error() == Some(libc::EACCES);
                continue;
            }
        };
        if folder.as_os_str().len() > LONG_PATH_BYTES {
            (start, folder) = (Some(opened.clone()), PathBuf::new());
        }
        for name in names {
            let stat = rustix::fs::statat(&opened, &name, AtFlags::SYMLINK_NOFOLLOW);
            is_partial |= matches!(stat, Err(Errno::ACCESS));
            let Ok(stat) = stat else { continue };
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
    Usage { bytes, is_partial }
}

/// Through a descriptor, since someone may be able to put a link in a folder's place.
fn set_mode(folder: &OwnedFd, mode: u32) -> rustix::io::Result<()> {
    let path = format!("/proc/self/fd/{}", folder.as_raw_fd());
    rustix::fs::chmod(path, Mode::from_raw_mode(mode))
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

fn open_up(parent: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let folder = files::open(
        parent,
        name,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW,
    )?;
    if rustix::fs::fstat(&folder)?.st_mode & 0o700 != 0o700 {
        set_mode(&folder, 0o700)?;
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
