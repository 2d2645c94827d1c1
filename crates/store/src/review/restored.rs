//! When a path in a project last changed. A file that `undo` has put back is as old as it was before the
//! `apply`, so that the project's other sandboxes do not take it for the user's edit. That does not hold for
//! a sandbox that was made between the two, which began with the applied file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Statx, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::json::{self, by_path};
use crate::sandbox::Stored;
use crate::tree::kind_of;

/// Seconds and nanoseconds.
pub type Moment = (i64, u32);

pub fn moment_of(time: SystemTime) -> Moment {
    let since = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    (since.as_secs().cast_signed(), since.subsec_nanos())
}

pub fn changed(stat: &Statx) -> Moment {
    (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec)
}

pub fn born(stat: &Statx) -> Moment {
    (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)
}

/// A folder's other times follow what is in it.
fn as_stated(stat: &Statx) -> Moment {
    if kind_of(stat).is_dir() {
        born(stat)
    } else {
        changed(stat)
    }
}

fn now_at(real: &Path) -> Option<Moment> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    rustix::fs::statx(CWD, real, AtFlags::SYMLINK_NOFOLLOW, wanted)
        .ok()
        .as_ref()
        .map(as_stated)
}

/// From an `apply` to its `undo`.
pub type Absence = (Moment, Moment);

/// When a file was put back, the time that it stands for, and when it has been away since that time.
#[derive(Serialize, Deserialize)]
struct Return(Moment, Moment, #[serde(default)] Vec<Absence>);

/// By real path.
#[derive(Default, Serialize, Deserialize)]
pub struct Restored(#[serde(with = "by_path")] BTreeMap<PathBuf, Return>);

fn file(stored: &Stored) -> PathBuf {
    stored.store.root.join("restored.json")
}

impl Restored {
    pub fn read(stored: &Stored) -> Self {
        json::read(&file(stored)).ok().flatten().unwrap_or_default()
    }

    /// When this version first came, and when it has been away since.
    pub fn history(&self, real: &Path, stat: &Statx) -> (Moment, &[Absence]) {
        let stated = as_stated(stat);
        match self.0.get(real) {
            // An earlier fumehood kept no absences, so its old time may be wrong for any sandbox.
            Some(Return(at, old, absences)) if *at == stated && !absences.is_empty() => {
                (*old, absences)
            }
            _ => (stated, &[]),
        }
    }

    /// For a copy that was taken at `since`.
    pub fn last_change(&self, real: &Path, stat: &Statx, since: Moment) -> Moment {
        let (old, absences) = self.history(real, stat);
        let was_away = absences
            .iter()
            .any(|(from, to)| (*from..=*to).contains(&since));
        if was_away { as_stated(stat) } else { old }
    }

    /// A failure costs only a conflict.
    pub fn add(stored: &Stored, paths: impl Iterator<Item = (PathBuf, Moment, Vec<Absence>)>) {
        let mut all = Self::read(stored);
        all.0
            .retain(|real, Return(at, ..)| now_at(real) == Some(*at));
        all.0.extend(paths.filter_map(|(real, old, absences)| {
            Some((real.clone(), Return(now_at(&real)?, old, absences)))
        }));
        let _ = json::write(&file(stored), &all, false);
    }
}
