//! Dates an index so that git reads each file whose entry a command wrote.
//!
//! Git takes a file for unchanged if it has the size and times of its entry, and a command can forge
//! those. But git reads any file that is not older than the index, which it calls racily clean.

use std::collections::{BTreeSet, HashSet};

use fumehood_plan::rules::git::index::Whole;
use fumehood_plan::rules::git::stale::{UNWATCHED, is_racy};
use gix_index::entry::Mode;

use super::difference::{Difference, stamp};

pub struct Dating {
    /// The last second that the index may be dated, if that matters.
    pub latest: Option<i64>,
    /// Whether git will trust an entry that a command wrote, even so.
    pub is_too_late: bool,
}

/// `old` comes with its date. Git must not read what is `masked`, which would then look changed.
pub fn date(
    old: Option<(&Whole, i64)>,
    difference: &Difference<'_>,
    masked: &BTreeSet<&[u8]>,
) -> Dating {
    let date = old.map_or(0, |(_, date)| date);
    let masks = (old.iter().flat_map(|(old, _)| old.entries())).filter(|(path, it)| {
        masked.contains(path) && !is_racy(it, date) && !it.flags.intersects(UNWATCHED)
    });
    let floor = masks.map(|(_, it)| it.stat.mtime.secs).max().unwrap_or(0);
    let settled = difference.old.iter().filter(|(_, it)| !is_racy(it, date));
    let settled = HashSet::<_>::from_iter(settled.map(|(path, it)| (*path, stamp(it))));
    // A size of 0 fits only an empty file.
    let doubtful = (difference.new.iter())
        .filter(|(_, it)| it.stat.size > 0 && it.mode != Mode::COMMIT)
        .filter(|(path, it)| !settled.contains(&(*path, stamp(it))) && !masked.contains(path));
    let (reached, beyond): (Vec<_>, Vec<_>) =
        (doubtful.map(|(_, it)| it.stat.mtime.secs)).partition(|second| *second > floor);
    Dating {
        latest: reached.into_iter().min().map(i64::from),
        is_too_late: !beyond.is_empty(),
    }
}
