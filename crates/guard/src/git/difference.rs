//! Finds the few entries in which two indexes differ, so that the many others need no judging.

use std::cmp::Ordering;

use fumehood_plan::rules::git::index::Whole;
use fumehood_plan::rules::git::stale::is_racy;
use gix_index::Entry;

pub type Listed<'a> = (&'a [u8], &'a Entry);

/// What is left of each index without the entries that both have, and that git trusted in the old one.
#[derive(Default)]
pub struct Difference<'a> {
    pub old: Vec<Listed<'a>>,
    pub new: Vec<Listed<'a>>,
}

impl<'a> Difference<'a> {
    /// `old` comes with its date. Entries that are out of order, as in a split index, may be left on both sides.
    pub fn between(old: Option<(&'a Whole, i64)>, new: &'a Whole) -> Self {
        let date = old.map_or(0, |(_, date)| date);
        let mut old = (old.into_iter().flat_map(|(old, _)| old.entries())).peekable();
        let mut new = new.entries().peekable();
        let mut left = Self::default();
        while let (Some(&(path, was)), Some(&(other, is))) = (old.peek(), new.peek()) {
            let order = (path, was.stage_raw()).cmp(&(other, is.stage_raw()));
            let was_next = old.next_if(|_| order != Ordering::Greater);
            let is_next = new.next_if(|_| order != Ordering::Less);
            if order.is_ne()
                || stamp(was) != stamp(is)
                || was.flags != is.flags
                || is_racy(was, date)
            {
                left.old.extend(was_next);
                left.new.extend(is_next);
            }
        }
        left.old.extend(old);
        left.new.extend(new);
        left
    }
}

/// What git compares with a file, and takes the file to hold if that agrees. The owner and the device differ
/// inside, and give no hold on a file's contents.
pub fn stamp(entry: &Entry) -> impl Eq + std::hash::Hash + use<> {
    let Entry { id, mode, stat, .. } = entry;
    let times = [stat.mtime, stat.ctime].map(|time| (time.secs, time.nsecs));
    (*id, mode.bits(), stat.size, stat.ino, times)
}
