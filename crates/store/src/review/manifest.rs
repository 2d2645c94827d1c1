//! What a plain copy began with, so that what has changed since can be told without reading it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::Statx;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::json::{self, by_path};
use crate::sandbox::Stored;
use crate::tree::{Tree, kind_of};

/// The mode, size and time that a file and its copy share, and then what tells each from its like.
/// Files that were written in one tick of the clock can share all three, and a move keeps them.
#[derive(Serialize, Deserialize)]
struct Stamp(
    u16,
    u64,
    i64,
    u32,
    /// The original's inode.
    #[serde(default)]
    Option<u64>,
    /// The copy's.
    #[serde(default)]
    Option<Identity>,
);

/// An inode, with the time of its last change, which no call can set.
type Identity = (u64, i64, u32);

/// No file has it.
const CHANGED: Identity = (0, 0, 0);

fn identity(stat: &Statx) -> Identity {
    (stat.stx_ino, stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec)
}

impl Stamp {
    fn of(stat: &Statx) -> Self {
        let (mode, time) = (stat.stx_mode & !0o6000, stat.stx_mtime);
        let inode = Some(stat.stx_ino);
        match kind_of(stat).is_dir() {
            true => Self(mode, 0, 0, 0, None, None),
            false => Self(mode, stat.stx_size, time.tv_sec, time.tv_nsec, inode, None),
        }
    }

    fn is_like(&self, stat: &Statx) -> bool {
        let Self(mode, size, seconds, nanoseconds, ..) = Self::of(stat);
        (self.0, self.1, self.2, self.3) == (mode, size, seconds, nanoseconds)
    }

    fn is_copy(&self, stat: &Statx) -> bool {
        self.is_like(stat) && self.5.is_none_or(|it| it == identity(stat))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest(#[serde(with = "by_path")] BTreeMap<PathBuf, Stamp>);

fn file(stored: &Stored) -> PathBuf {
    stored.review().join("manifest.json")
}

impl Manifest {
    /// `None` unless its private copy is a plain one.
    pub fn read(stored: &Stored) -> Result<Option<Self>> {
        json::read(&file(stored))
    }

    pub fn add(&mut self, path: &Path, original: &Statx) {
        self.0.insert(path.into(), Stamp::of(original));
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// With the bits of its kind.
    pub fn mode(&self, path: &Path) -> Option<u32> {
        self.0.get(path).map(|it| it.0.into())
    }

    /// Whether the project's file is the one that was copied.
    pub fn is_original(&self, path: &Path, stat: &Statx) -> bool {
        let is_it = |it: &Stamp| it.is_like(stat) && it.4.is_none_or(|inode| inode == stat.stx_ino);
        self.0.get(path).is_some_and(is_it)
    }

    /// Whether the sandbox's file is as it began.
    pub fn is_copy(&self, path: &Path, stat: &Statx) -> bool {
        self.0.get(path).is_some_and(|it| it.is_copy(stat))
    }

    /// Call it when the copy has just been made: from the project, or else from the copy of `parent`.
    pub fn save(mut self, stored: &Stored, parent: Option<&Stored>) -> Result<()> {
        let open = |it: &Stored| Tree::in_store(&it.plain_copy().unwrap_or_default()).ok();
        let (copy, parent) = (open(stored), parent.map(open));
        let stat = |tree: &Option<Tree>, path| tree.as_ref()?.stat(path).ok()?;
        let is_file = |it: &Stamp| !rustix::fs::FileType::from_raw_mode(it.0.into()).is_dir();
        for (path, stamp) in self.0.iter_mut().filter(|(_, it)| is_file(it)) {
            let is_as_it_began = (parent.as_ref())
                .is_none_or(|tree| stat(tree, path).is_some_and(|it| stamp.is_copy(&it)));
            let own = stat(&copy, path).filter(|_| is_as_it_began);
            stamp.5 = Some(own.as_ref().map_or(CHANGED, identity));
        }
        json::write(&file(stored), &self, false)
    }
}
