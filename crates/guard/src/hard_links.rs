//! Files that have another name, which may be outside the grants. uv and pnpm link packages from the
//! host's cache, so a change to one would reach every other project. The command gets a copy.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use fumehood_policy::Denial;
use rustix::fs::{FileType, OFlags, Stat};
use rustix::io::{Errno, Result};

use crate::caller::handle;
use crate::judge::{Judge, Verdict};
use crate::replace::{errno, replace};
use crate::resolve::Entry;

/// Whether a file may have a name that this run did not give it, beside the one that was judged.
pub fn is_shared(judge: &Judge, verdict: &Verdict, stat: &Stat) -> bool {
    // A file that was opened and then removed may have just one name left: the other.
    let was_removed = || {
        verdict
            .path
            .as_os_str()
            .as_encoded_bytes()
            .ends_with(b" (deleted)")
    };
    FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
        && (stat.st_nlink > 1
            || (stat.st_nlink == 1 && was_removed() && !is_at_its_path(verdict, stat)))
        && (judge.rules.git.as_ref()).is_some_and(|git| git.root_of(&verdict.path).is_some())
        && !judge
            .made
            .borrow()
            .hard_linked
            .contains(&(stat.st_dev, stat.st_ino))
}

fn is_at_its_path(verdict: &Verdict, stat: &Stat) -> bool {
    let seen = verdict.path.symlink_metadata();
    seen.is_ok_and(|seen| (seen.dev(), seen.ino()) == (stat.st_dev, stat.st_ino))
}

/// Puts a copy in a shared file's place, and returns a handle on the copy.
pub fn unshare(judge: &Judge, verdict: &Verdict, stat: &Stat) -> Result<OwnedFd> {
    if !is_at_its_path(verdict, stat) {
        return Err(deny(judge, verdict));
    }
    let entry = Entry::at(&verdict.path)?;
    let mut original = File::open(&verdict.path).map_err(errno)?;
    judge.outcome(
        verdict,
        replace(&entry, Some(stat), |copy| {
            std::io::copy(&mut original, copy).map(drop)
        }),
    )?;
    handle(&entry.folder, &entry.name, OFlags::NOFOLLOW)
}

pub fn deny(judge: &Judge, verdict: &Verdict) -> Errno {
    judge.refuse(Denial::new(
        "write",
        verdict.path.to_string_lossy(),
        "the file has another name, which may be outside the sandbox",
        "use a copy of the file",
    ));
    Errno::ACCESS
}
