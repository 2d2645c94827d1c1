//! Puts a new file in another's place. The command has never had the new one open, so it cannot
//! change it through a descriptor, a mapping or a hard link.

use std::fs::File;
use std::io;

use fumehood_plan::names::TEMPORARY;
use rustix::fs::{AtFlags, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use crate::resolve::Entry;

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

pub fn times_of(stat: &Stat) -> Timestamps {
    let time = |tv_sec, nanoseconds| Timespec {
        tv_sec,
        tv_nsec: nanoseconds as _,
    };
    Timestamps {
        last_access: time(stat.st_atime, stat.st_atime_nsec),
        last_modification: time(stat.st_mtime, stat.st_mtime_nsec),
    }
}

/// The new file gets the mode and times of `like`, or else what any new file would.
pub fn replace(
    entry: &Entry,
    like: Option<&Stat>,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let folder = &entry.folder;
    let discard = || rustix::fs::unlinkat(folder, TEMPORARY, AtFlags::empty()).unwrap_or(());
    discard();
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(
        folder,
        TEMPORARY,
        flags,
        Mode::from(0o666),
    )?);
    let finish = || {
        fill(&mut file).map_err(errno)?;
        // Whatever the umask, the next judgement must be able to read it.
        let mode = like
            .map_or_else(|| rustix::fs::fstat(&file), |like| Ok(*like))?
            .st_mode;
        rustix::fs::fchmod(&file, Mode::from(mode & 0o777 | 0o400))?;
        if let Some(like) = like {
            // Git compares the index's own time with those in it.
            rustix::fs::futimens(&file, &times_of(like))?;
        }
        rustix::fs::renameat(folder, TEMPORARY, folder, &entry.name)
    };
    finish().inspect_err(|_| discard())
}
