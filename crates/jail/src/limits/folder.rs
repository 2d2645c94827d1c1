//! Measures a folder on the host again and again, with what the command has closed inside it.
//!
//! A closed folder can be measured only by opening it for a moment, which the command could notice. So that is
//! done only if one stays closed, and then only when its contents may have changed.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fumehood_sys::folders;

/// The most that closed folders can gain or lose before they are opened again.
const STEP_BYTES: u64 = 1 << 20;
/// A measure is trusted for this many times as long as it took.
pub const TRUST: u32 = 50;
/// They are opened now and then in any case, since empty files may take no room that the disk reports.
const LEAST_TRUST: Duration = Duration::from_secs(2);
/// Only a command that means to can spoil so many measures in a row.
const TRIES: usize = 8;

#[derive(Clone, Copy)]
struct Closed {
    /// What was in them, and what was beside them, when they were last opened.
    bytes: u64,
    beside: u64,
    trusted_until: Instant,
    free: u64,
    /// Room that was freed does not count against it, since anyone may have freed that.
    room_lost: u64,
}

pub struct Folder {
    pub path: PathBuf,
    closed: Cell<Option<Closed>>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        let closed = Cell::new(None);
        Self { path, closed }
    }

    /// Whether the next measure would open a closed folder, even if the disk has not changed.
    pub fn is_in_doubt(&self) -> bool {
        (self.closed.get()).is_some_and(|closed| closed.trusted_until <= Instant::now())
    }

    pub fn bytes_used(&self) -> u64 {
        let seen = folders::usage(&self.path);
        let closed = seen.is_partial.then(|| self.closed_beside(seen.bytes));
        self.closed.set(closed);
        seen.bytes.saturating_add(closed.map_or(0, |it| it.bytes))
    }

    fn closed_beside(&self, seen: u64) -> Closed {
        let (now, free) = (Instant::now(), free_bytes(&self.path).unwrap_or(0));
        let unopened = Closed {
            bytes: 0,
            beside: seen,
            trusted_until: now,
            free,
            room_lost: 0,
        };
        let Some(last) = self.closed.get() else {
            return unopened;
        };
        let room_lost = (last.room_lost).saturating_add(last.free.saturating_sub(free));
        // What has come into view may have been in one of them.
        let uncovered = seen.saturating_sub(last.beside);
        if room_lost.max(uncovered) <= STEP_BYTES && now < last.trusted_until {
            return Closed {
                free,
                room_lost,
                ..last
            };
        }
        let measure = |_| folders::bytes_used_in_closed_folders_too(&self.path);
        let all = (0..TRIES).find_map(measure).unwrap_or(folders::HUGE);
        Closed {
            bytes: all.saturating_sub(seen),
            trusted_until: now + LEAST_TRUST.max(now.elapsed() * TRUST),
            ..unopened
        }
    }
}

pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok()?;
    Some(disk.f_bfree.saturating_mul(disk.f_frsize))
}
