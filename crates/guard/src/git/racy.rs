//! Dates an index so that git reads each file whose entry a command wrote.
//!
//! Git takes a file for unchanged if it has the size and times of its entry, and a command can forge
//! those. But git reads any file that is not older than the index, which it calls racily clean.

use std::collections::HashSet;

use fumehood_plan::rules::git::index::Whole;
use fumehood_plan::rules::git::stale::{UNWATCHED, is_racy};
use gix_index::Entry;
use gix_index::entry::Mode;

pub struct Dating {
    /// The last second that the index may be dated, if that matters.
    pub latest: Option<i64>,
    /// Whether git will trust an entry that a command wrote, even so.
    pub is_too_late: bool,
}

/// `old` comes with its date. Git must not read what `is_masked`, which would then look changed.
pub fn date(old: Option<(&Whole, i64)>, new: &Whole, is_masked: impl Fn(&[u8]) -> bool) -> Dating {
    // The owner and the device differ inside, and give no hold on a file's contents.
    let facts = |(path, it): (_, &Entry)| {
        let times = [it.stat.mtime, it.stat.ctime].map(|time| (time.secs, time.nsecs));
        (
            path,
            it.id,
            it.mode.bits(),
            it.stat.size,
            it.stat.ino,
            times,
        )
    };
    let settled = (old.into_iter())
        .flat_map(|(old, date)| old.entries().filter(move |(_, it)| !is_racy(it, date)));
    let settled = Vec::from_iter(settled);
    let masks = settled
        .iter()
        .filter(|(path, it)| is_masked(path) && !it.flags.intersects(UNWATCHED));
    let floor = masks.map(|(_, it)| it.stat.mtime.secs).max().unwrap_or(0);
    let settled = HashSet::<_>::from_iter(settled.into_iter().map(facts));
    // A size of 0 fits only an empty file.
    let doubtful = (new.entries())
        .filter(|(_, it)| it.stat.size > 0 && it.mode != Mode::COMMIT)
        .filter(|entry| !settled.contains(&facts(*entry)) && !is_masked(entry.0));
    let (reached, beyond): (Vec<_>, Vec<_>) =
        (doubtful.map(|(_, it)| it.stat.mtime.secs)).partition(|second| *second > floor);
    Dating {
        latest: reached.into_iter().min().map(i64::from),
        is_too_late: !beyond.is_empty(),
    }
}
