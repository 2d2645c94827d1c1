//! Dates an index so that git reads each file whose entry a command wrote.
//!
//! Git takes a file for unchanged if it has the size and times of its entry, and a command can forge
//! those. But git reads any file that is not older than the index, which it calls racily clean.

use std::collections::HashSet;

use fumehood_plan::rules::git::index::Whole;
use gix_index::Entry;
use gix_index::entry::Mode;

/// The latest second that `new` may be dated, if that matters. `old` comes with its own.
pub fn latest_date(old: Option<(&Whole, i64)>, new: &Whole) -> Result<Option<i64>, String> {
    let facts = |(path, it): (_, &Entry)| {
        let stat = it.stat;
        (path, it.id, stat.size, stat.mtime.secs, stat.ctime.secs)
    };
    // Git keeps 32 bits of a time.
    let settled = old.into_iter().flat_map(|(old, date)| {
        (old.entries()).filter(move |(_, it)| it.stat.mtime.secs < date as u32 || date as u32 == 0)
    });
    let settled = HashSet::<_>::from_iter(settled.map(facts));
    // A size of 0 fits only an empty file.
    let doubtful = (new.entries())
        .filter(|(_, it)| it.stat.size > 0 && it.mode != Mode::COMMIT)
        .filter(|entry| !settled.contains(&facts(*entry)));
    match doubtful.map(|(path, it)| (it.stat.mtime.secs, path)).min() {
        // To git, an index of that date has none.
        Some((0, path)) => Err(format!(
            "{} is dated to the very start of 1970, so `git status` could miss a change to it: touch it first",
            String::from_utf8_lossy(path)
        )),
        earliest => Ok(earliest.map(|(second, _)| second.into())),
    }
}
