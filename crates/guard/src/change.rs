//! Changing a file's length, mode, owner, times or attributes, on the command's behalf.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::event::Operation;
use crate::judge::Judge;
use crate::request::{Change, Subject, TimeUnit};
use crate::{git, hard_links, names, open, resolve};

const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;

/// A name and a value, copied once.
type Attribute = (Vec<u8>, Vec<u8>);

pub fn apply(
    judge: &Judge,
    caller: &Caller<'_>,
    subject: Subject,
    change: Change,
    forbids_set_id: bool,
) -> Result<()> {
    let mut file = resolve::subject(caller, subject)?;
    let verdict = judge.of_file(caller, &file)?;
    match &verdict.place {
        Some(place) => git::allow_change(judge, &verdict, place, change)?,
        None => judge.enforce(Operation::Write, &verdict)?,
    }
    let stat = rustix::fs::fstat(&file)?;
    let attribute = match change {
        Change::SetAttribute { length, .. } if length > MAX_ATTRIBUTE_BYTES => {
            return Err(Errno::TOOBIG);
        }
        Change::SetAttribute {
            name,
            value,
            length,
            ..
        } => (caller.string(name)?, caller.bytes(value, length as usize)?),
        _ => Default::default(),
    };
    if FileType::from_raw_mode(stat.st_mode) == FileType::Directory
        && shuts_out_the_owner(change, &attribute)
        && let Some(label) = judge.needs_open(&verdict)
    {
        return Err(judge.deny(Operation::Write, &verdict.path, label));
    }
    let alters = match change {
        // Git touches the objects that a local clone shares, which are too large to copy for that.
        Change::Times(..) => false,
        Change::Mode(mode) => mode & 0o7777 != stat.st_mode & 0o7777,
        _ => true,
    };
    if alters && hard_links::is_shared(judge, &verdict, &stat) {
        file = hard_links::unshare(judge, &verdict, &stat)?;
    }
    judge.outcome(
        &verdict,
        act(caller, &file, change, attribute, forbids_set_id),
    )?;
    judge.note_git(&verdict);
    if FileType::from_raw_mode(stat.st_mode) == FileType::Symlink {
        names::mark_link(judge, &verdict);
    }
    Ok(())
}

/// An access list starts with a version, and then with the owner's tag and rights.
fn shuts_out_the_owner(change: Change, (name, value): &Attribute) -> bool {
    match change {
        Change::Mode(mode) => mode & 0o500 != 0o500,
        _ => {
            name == b"system.posix_acl_access"
                && value.get(6).is_some_and(|rights| rights & 0o5 != 0o5)
        }
    }
}

fn act(
    caller: &Caller<'_>,
    file: &OwnedFd,
    change: Change,
    attribute: Attribute,
    forbids_set_id: bool,
) -> Result<()> {
    let kind = || rustix::fs::fstat(file).map(|stat| FileType::from_raw_mode(stat.st_mode));
    // The calls for attributes take no folder.
    let path = || format!("/proc/self/fd/{}", file.as_raw_fd());
    match change {
        Change::Length(length) => match kind()? {
            FileType::RegularFile => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::ftruncate(open::reopen(caller, file, flags, Mode::empty())?, length)
            }
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        },
        Change::Mode(mode) => {
            let mode = Mode::from_bits_retain(mode & 0o7777);
            if forbids_set_id
                && mode.intersects(Mode::SUID | Mode::SGID)
                && kind()? != FileType::Directory
            {
                return Err(Errno::PERM);
            }
            // On a folder this bit does nothing, except to seal fumehood's store.
            let mode = if forbids_set_id {
                mode - Mode::SUID
            } else {
                mode
            };
            let (folder, name) = caller.proc.name_of(file);
            rustix::fs::chmodat(folder, name, mode, AtFlags::empty())
        }
        Change::Owner { uid, gid } => {
            let given = |id| Some(id).filter(|id| *id != u32::MAX);
            let changed = rustix::fs::chownat(
                file,
                "",
                given(uid).map(Uid::from_raw),
                given(gid).map(Gid::from_raw),
                AtFlags::EMPTY_PATH,
            );
            match changed {
                // Programs such as tar take uid 0 to be able to, and fail if it is not.
                Err(Errno::PERM) if is_roots_own(file) => Ok(()),
                changed => changed,
            }
        }
        Change::Times(address, unit) => rustix::fs::utimensat(
            file,
            "",
            &times(caller, address, unit)?,
            AtFlags::EMPTY_PATH,
        ),
        Change::SetAttribute { flags, .. } => {
            let (name, value) = attribute;
            rustix::fs::setxattr(path(), name, &value, XattrFlags::from_bits_retain(flags))
        }
        Change::RemoveAttribute { name } => rustix::fs::removexattr(path(), caller.string(name)?),
    }
}

fn is_roots_own(file: &OwnedFd) -> bool {
    rustix::process::geteuid().is_root() && rustix::fs::fstat(file).is_ok_and(|it| it.st_uid == 0)
}

fn times(caller: &Caller<'_>, address: u64, unit: TimeUnit) -> Result<Timestamps> {
    let both = |[access, modification]: [(i64, i64); 2]| {
        let time = |(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec };
        Timestamps {
            last_access: time(access),
            last_modification: time(modification),
        }
    };
    if address == 0 {
        return Ok(both([(0, UTIME_NOW); 2]));
    }
    let bytes = caller.bytes(
        address,
        if matches!(unit, TimeUnit::Seconds) {
            16
        } else {
            32
        },
    )?;
    let words: Vec<i64> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| i64::from_ne_bytes(*word))
        .collect();
    match (unit, words.as_slice()) {
        (TimeUnit::Seconds, &[first, second]) => Ok(both([(first, 0), (second, 0)])),
        (TimeUnit::Microseconds, &[a, b @ 0..1_000_000, c, d @ 0..1_000_000]) => {
            Ok(both([(a, b * 1000), (c, d * 1000)]))
        }
        (TimeUnit::Nanoseconds, &[a, b, c, d]) => Ok(both([(a, b), (c, d)])),
        _ => Err(Errno::INVAL),
    }
}
