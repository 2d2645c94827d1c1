//! What this run has made itself, and so may do more with than with what it found.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Made {
    /// Git folders and `.git` files, which may be removed again.
    pub repositories: HashSet<PathBuf>,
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
    pub fn holds(&self, real: &Path) -> bool {
        !self.repositories.is_empty() && real.ancestors().any(|it| self.repositories.contains(it))
    }
}
