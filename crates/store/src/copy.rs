//! Copies a tree into the store, sharing its blocks where the file system can.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Statx, Timespec, Timestamps};

use crate::error::{Doing, Result};
use crate::tree::{self, Tree, kind_of};

/// Is told how many files and bytes have been copied so far.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// Copies what is in `from`, at `start`, to the same path in `to`, where that is a new folder.
/// `is_wanted` is asked about each entry. Sockets, FIFOs and devices are left out.
pub fn tree(
    from: &Tree,
    start: &Path,
    to: &Path,
    mut is_wanted: impl FnMut(&Path, &Statx) -> bool,
    progress: Progress<'_>,
) -> Result<()> {
    let (mut pending, mut folders) = (vec![start.to_owned()], Vec::new());
    let (mut linked, mut files, mut bytes) = (HashMap::new(), 0, 0);
    while let Some(folder) = pending.pop() {
        let listed = from
            .list(&folder)
            .doing(format_args!("list {}", folder.display()))?;
        for (name, stat) in listed {
            let path = folder.join(name);
            if !is_wanted(&path, &stat) {
                continue;
            }
            let copied = entry(from, &path, &stat, &to.join(&path), &mut linked);
            copied.doing(format_args!("copy {}", path.display()))?;
            if kind_of(&stat).is_dir() {
                pending.push(path.clone());
                folders.push((path, stat));
            } else {
                (files, bytes) = (files + 1, bytes + stat.stx_size);
                progress(files, bytes);
            }
        }
    }
    // Last, since a folder may be closed, and filling it changes its time.
    for (path, stat) in folders.iter().rev() {
        finish(&to.join(path), stat).doing(format_args!("copy {}", path.display()))?;
    }
    Ok(())
}

/// `linked` has the first copy of each file that has several names.
fn entry(
    from: &Tree,
    path: &Path,
    stat: &Statx,
    to: &Path,
    linked: &mut HashMap<(u32, u32, u64), PathBuf>,
) -> io::Result<()> {
    match kind_of(stat) {
        FileType::Directory => {
            fs::create_dir(to)?;
            if from.is_opaque(path)? {
                tree::make_opaque(to)?;
            }
            Ok(())
        }
        FileType::Symlink => {
            std::os::unix::fs::symlink(from.read_link(path)?, to)?;
            finish(to, stat)
        }
        FileType::RegularFile => {
            let inode = (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino);
            if let Some(first) = linked.get(&inode) {
                return fs::hard_link(first, to);
            }
            linked.extend((stat.stx_nlink > 1).then(|| (inode, to.to_owned())));
            contents(&from.open(path)?, &File::create_new(to)?, stat)?;
            finish(to, stat)
        }
        _ if tree::is_whiteout(stat) => tree::make_whiteout(to),
        _ => Ok(()),
    }
}

/// A hole stays one, or a sandbox could fill the disk with a file that costs it nothing.
fn contents(mut from: &File, mut to: &File, stat: &Statx) -> io::Result<()> {
    use rustix::fs::{SeekFrom, seek};
    if stat.stx_blocks * 512 >= stat.stx_size {
        return io::copy(&mut from, &mut to).map(drop);
    }
    let mut end = 0;
    while let Ok(start) = seek(from, SeekFrom::Data(end)) {
        end = seek(from, SeekFrom::Hole(start))?;
        seek(from, SeekFrom::Start(start)).and(seek(to, SeekFrom::Start(start)))?;
        io::copy(&mut io::Read::take(from, end - start), &mut to)?;
    }
    to.set_len(stat.stx_size)
}

fn finish(copy: &Path, stat: &Statx) -> io::Result<()> {
    let time = Timespec {
        tv_sec: stat.stx_mtime.tv_sec,
        tv_nsec: stat.stx_mtime.tv_nsec.into(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::utimensat(CWD, copy, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    let mode = Permissions::from_mode(u32::from(stat.stx_mode) & 0o1777);
    if !kind_of(stat).is_symlink() {
        fs::set_permissions(copy, mode)?;
    }
    Ok(())
}

/// For the store's own files, which are never changed in place.
pub fn by_linking(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        match entry.file_type()?.is_dir() {
            true => by_linking(&entry.path(), &copy)?,
            false => fs::hard_link(entry.path(), copy)?,
        }
    }
    Ok(())
}
