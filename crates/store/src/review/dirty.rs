//! Keeps the tracked files that differed from git's index when the copy was taken. For those, the index
//! would be a wrong base.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::restored::{changed, moment_of};
use super::state::State;
use super::version::{MAX_TEXT_BYTES, Objects, Version};
use crate::json::{self, by_path};
use crate::sandbox::Stored;
use crate::tree::{Tree, kind_of};

/// An index that is out of date makes every file look changed.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Dirty(#[serde(with = "by_path")] BTreeMap<PathBuf, Version>);

fn objects(stored: &Stored) -> Objects {
    Objects(stored.review().join("dirty"))
}

fn list(stored: &Stored) -> PathBuf {
    stored.review().join("dirty.json")
}

impl Dirty {
    pub fn read(stored: &Stored) -> Self {
        json::read(&list(stored)).ok().flatten().unwrap_or_default()
    }

    pub fn get(&self, stored: &Stored, path: &Path) -> Option<(Version, Vec<u8>)> {
        let (version, mut bytes) = (self.0.get(path)?, Vec::new());
        objects(stored)
            .open(version)
            .ok()?
            .read_to_end(&mut bytes)
            .ok()?;
        Some((version.clone(), bytes))
    }
}

/// It looks at every tracked file, so a run does it beside its command. What fails leaves the index as the base.
pub fn keep_dirty_files(stored: &Stored) -> Option<()> {
    let (project, since) = stored.record.project.as_deref().zip(stored.record.copied)?;
    let (state, host) = (State::read(stored).ok()?, Tree::of_project(project).ok()?);
    let (mut dirty, mut room) = (Dirty::default(), MAX_BYTES);
    let mut keep = |path: &[u8], stamp| {
        let path = Path::new(OsStr::from_bytes(path))
            .strip_prefix(state.top(project).1)
            .ok()?;
        let stat = host.stat(path).ok()??;
        let is_clean = stamp
            == (
                stat.stx_size as u32,
                stat.stx_mtime.tv_sec as u32,
                stat.stx_mtime.tv_nsec,
            );
        let is_as_copied = changed(&stat) <= moment_of(since);
        (!is_clean && is_as_copied && kind_of(&stat).is_file() && stat.stx_size <= MAX_TEXT_BYTES)
            .then_some(())?;
        room = room.checked_sub(stat.stx_size)?;
        let version = Version::of(&host, path, &stat).ok()?;
        objects(stored).add(&version, || host.open(path)).ok()?;
        dirty.0.insert(path.into(), version)
    };
    state
        .tracked(stored)
        .stamps()
        .for_each(|(path, stamp)| _ = keep(path, stamp));
    (!dirty.0.is_empty()).then(|| json::write(&list(stored), &dirty, false).ok())?
}
