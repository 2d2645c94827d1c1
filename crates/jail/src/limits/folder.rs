//! Measures a folder on the host again and again, with what the command has closed inside it.
//!
//! A closed folder can be measured only by opening it for a moment, which the command could notice. So that is
//! done only if one stays closed, and the disk has lost room since it was last done.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use fumehood_sys::folders;

/// The most that closed folders can gain unseen.
const STEP_BYTES: u64 = 1 << 20;
/// Only a command that means to can spoil so many measures in a row.
const TRIES: usize = 8;

#[derive(Clone, Copy)]
struct Closed {
    /// What was in them when they were last opened.
    bytes: u64,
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

    /// Whether the last measure has left out a closed folder that the next one will open.
    pub fn is_in_doubt(&self) -> bool {
        (self.closed.get()).is_some_and(|closed| closed.room_lost > STEP_BYTES)
    }

    pub fn bytes_used(&self) -> u64 {
        let seen = folders::usage(&self.path);
        let closed = seen.is_partial.then(|| self.closed_beside(seen.bytes));
        self.closed.set(closed);
        seen.bytes.saturating_add(closed.map_or(0, |it| it.bytes))
    }

    fn closed_beside(&self, seen: u64) -> Closed {
        let free = free_bytes(&self.path).unwrap_or(0);
        let (bytes, room_lost) = match self.closed.get() {
            None => (0, u64::MAX),
            Some(last) => {
                let lost = last.free.saturating_sub(free);
                match last.room_lost.saturating_add(lost) {
                    lost @ ..=STEP_BYTES => (last.bytes, lost),
                    _ => {
                        let measure = |_| folders::bytes_used_in_closed_folders_too(&self.path);
                        let all = (0..TRIES).find_map(measure).unwrap_or(folders::HUGE);
                        (all.saturating_sub(seen), 0)
                    }
                }
            }
        };
        Closed {
            bytes,
            free,
            room_lost,
        }
    }
}

pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok()?;
    Some(disk.f_bfree.saturating_mul(disk.f_frsize))
}
