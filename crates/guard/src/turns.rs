//! Makes the guards of runs that share a folder take turns, so that one cannot move a path between
//! another's judging and its acting.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use fumehood_plan::presence::{BUSY, MAY_REMOVE, Presence};
use fumehood_sys::lock::{is_held_by_another, release, share};

const TRIES: u32 = 6;

/// The folders that one guard locks for each call.
pub struct Turns(Vec<OwnedFd>);

/// Ends when dropped.
pub struct Turn<'a>(&'a [OwnedFd]);

impl Turns {
    /// Call it inside the walls.
    pub fn new(presence: &Presence) -> io::Result<Self> {
        presence.shared_folders().map(Self)
    }

    /// Tells other runs that this one may remove a repository, so that they rely on none.
    pub fn announce_new_repository(&self) {
        for folder in &self.0 {
            let _ = share(folder, MAY_REMOVE);
        }
    }

    pub fn may_another_remove_one(&self) -> bool {
        (self.0.iter()).any(|folder| is_held_by_another(folder, MAY_REMOVE).unwrap_or(true))
    }

    /// `None` if another guard has kept its turn for a while.
    pub fn take(&self) -> io::Result<Option<Turn<'_>>> {
        for attempt in 0..TRIES {
            let turn = Turn(&self.0);
            let mut is_contested = false;
            for folder in &self.0 {
                share(folder, BUSY)?;
                is_contested |= is_held_by_another(folder, BUSY)?;
            }
            if !is_contested {
                return Ok(Some(turn));
            }
            drop(turn);
            // Both may have stepped back, so each waits for a time of its own.
            let mut chance = [0];
            rustix::rand::getrandom(&mut chance, rustix::rand::GetRandomFlags::empty())?;
            let [chance] = chance;
            std::thread::sleep(Duration::from_nanos((u64::from(chance) * 100) << attempt));
        }
        Ok(None)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        for folder in self.0 {
            let _ = release(folder, BUSY);
        }
    }
}
