//! What this run has made itself, and so may do more with than with what it found.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use fumehood_plan::rules::git::layout::{Kind, Place, has_head};
use gix_index::hash::ObjectId;

#[derive(Default)]
pub struct Made {
    /// Git folders and `.git` files, which may be removed again.
    pub repositories: HashSet<PathBuf>,
    /// The same, even once they must stay.
    pub begun: HashSet<PathBuf>,
    /// By the checksums of their indexes.
    pub verified_packs: HashSet<ObjectId>,
    /// The indexes of packs that have not come yet, by where they are to go. The newest is first.
    pub waiting: VecDeque<(PathBuf, Vec<u8>)>,
    /// Hidden files that this run took out of an index, and so may put back.
    pub untracked: HashSet<PathBuf>,
    /// Protected files and folders that the first checkout of a new working tree made.
    pub checked_out: HashSet<PathBuf>,
    /// Git's lock files that still exist.
    pub locks: HashSet<PathBuf>,
    /// The remotes and submodules that got their address in this run: the git folder, and the key
    /// without its last part.
    pub addresses: HashSet<(PathBuf, String)>,
    /// Files whose hard links are all this run's, by device and inode.
    pub hard_linked: HashSet<(u64, u64)>,
}

impl Made {
    /// Whether the place is in a repository that has a history from before this run.
    pub fn is_users(&self, place: &Place) -> bool {
        let depth = if place.kind == Kind::Worktree { 2 } else { 0 };
        let common = place.folder.ancestors().nth(depth).unwrap_or(&place.folder);
        !self.begun.contains(common) && (common.ends_with(".git") || has_head(common))
    }

    pub fn holds(&self, real: &Path) -> bool {
        !self.repositories.is_empty() && real.ancestors().any(|it| self.repositories.contains(it))
    }
}
