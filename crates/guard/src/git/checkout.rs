//! Protected files in the first checkout of a clone or a worktree that this run made.
//!
//! Git gives the whole tree up if one file is refused. So it may make such a file's folders, and its
//! bytes go to the guard. They are stored only if the workspace has the same bytes at the same path.
//! Any other file is left out, and the new index brings a warning for it.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, ResolveFlags, Stat};
use rustix::io::Result;

use super::contents;
use crate::judge::{Judge, OUTSIDE, Verdict};
use crate::resolve::Entry;
use fumehood_plan::rules::git::{MAX_SETTINGS_BYTES, Repository, read_open};

/// The new working tree that git is filling, if a protected path is in one.
pub fn tree_around<'a>(judge: &Judge, verdict: &'a Verdict) -> Option<&'a Path> {
    verdict.label.filter(|label| *label != OUTSIDE)?;
    let made = judge.made.borrow();
    let mut folders = verdict.path.ancestors().skip(1);
    let tree = folders.find(|folder| made.repositories.contains(&folder.join(".git")))?;
    let folder = Repository::of_tree(tree)?.folder;
    let is_first =
        made.locks.contains(&folder.join("index.lock")) && !folder.join("index").exists();
    let is_plain = verdict.place.is_none() && judge.rules.hides(&verdict.path).is_none();
    (is_first && is_plain).then_some(tree)
}

/// Lets the run remove it again.
pub fn note(judge: &Judge, path: &Path) {
    judge.made.borrow_mut().checked_out.insert(path.into());
}

/// A protected file that git is writing.
pub struct Copy {
    path: PathBuf,
    /// The workspace's own, for as long as what was written is the start of it.
    original: Option<(Vec<u8>, Stat)>,
    written: usize,
}

impl Copy {
    pub fn start(judge: &Judge, tree: &Path, path: &Path) -> Result<Self> {
        let relative = path.strip_prefix(tree).unwrap_or(path);
        let mut copy = Self {
            path: path.into(),
            original: read_protected(judge, &judge.rules.project.join(relative)),
            written: 0,
        };
        copy.append(judge, &[]).map(|()| copy)
    }

    /// How many more bytes could be the original's.
    pub fn room(&self) -> usize {
        let original = self.original.as_ref();
        original.map_or(0, |(bytes, _)| bytes.len() - self.written)
    }

    pub fn append(&mut self, judge: &Judge, bytes: &[u8]) -> Result<()> {
        let Some((original, stat)) = &self.original else {
            return Ok(());
        };
        let entry = Entry::at(&self.path)?;
        let rest = original.get(self.written..).unwrap_or_default();
        if !rest.starts_with(bytes) {
            self.original = None;
            if judge.made.borrow_mut().checked_out.remove(&self.path) {
                rustix::fs::unlinkat(&entry.folder, &entry.name, AtFlags::empty())?;
            }
            return Ok(());
        }
        self.written += bytes.len();
        if self.written == original.len() && entry.stat().is_err() {
            contents::put(&entry, Some(stat), original)?;
            note(judge, &self.path);
        }
        Ok(())
    }
}

/// A file that the command can read but cannot have written.
fn read_protected(judge: &Judge, path: &Path) -> Option<(Vec<u8>, Stat)> {
    let is_trusted = judge.is_in_write_grant(path) && judge.is_ruled(path);
    (is_trusted && judge.rules.hides(path).is_none()).then_some(())?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(CWD, path, flags, 0.into(), ResolveFlags::NO_SYMLINKS).ok()?;
    let stat = rustix::fs::fstat(&file).ok()?;
    Some((read_open(&File::from(file), MAX_SETTINGS_BYTES).ok()?, stat))
}
