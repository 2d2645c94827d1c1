//! The rules of one sandbox, and which of them holds for a path.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::Metadata;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fumehood_policy::Matcher;

use super::{git, mask};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Hide,
    Protect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Agent,
    /// The same defaults, asked for by name.
    Secrets,
    Caller,
    /// Keeps one of fumehood's own files, and cannot be lifted.
    Own,
}

/// What a denial says about a rule.
#[derive(Debug, Clone)]
pub struct Label {
    pub effect: Effect,
    pub source: Source,
    pub subject: String,
    pub why: &'static str,
    /// A file that it hides still opens, and shows blank lines.
    pub opens: bool,
}

/// Every number here is a place in `labels`.
#[derive(Debug, Default)]
pub struct Rules {
    pub labels: Vec<Label>,
    pub protected: Matcher,
    /// What the next run would hide, if it existed.
    pub(crate) secret_names: Matcher,
    /// What gets a mount over it.
    pub masked: BTreeMap<PathBuf, Metadata>,
    /// The masked paths and the links to them. Moved, they would escape the next run's patterns.
    pub hidden: BTreeMap<PathBuf, usize>,
    /// The links, hard or not, from which a rule reaches another path.
    pub(super) carriers: BTreeMap<PathBuf, usize>,
    /// Protected files that have another name, by device and inode.
    pub linked: HashMap<(u64, u64), usize>,
    /// Where a file system ignores case, a name has other spellings, so these two go by inode.
    pub(super) spelt_otherwise: HashMap<(u64, u64), usize>,
    pub(super) above_those: HashMap<(u64, u64), usize>,
    /// What decides inside git folders, where the defaults apply.
    pub git: Option<git::Folders>,
    /// The folders of a private copy that were searched for secrets, and when.
    pub(crate) listed: Vec<(PathBuf, std::time::SystemTime)>,
    /// About patterns that nearly match.
    pub warnings: Vec<String>,
    /// How git will differ inside.
    pub git_warnings: Vec<String>,
    /// Where relative patterns start.
    pub project: PathBuf,
}

pub(super) fn inode(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()))
}

pub(super) fn by_inode(known: &HashMap<(u64, u64), usize>, path: &Path) -> Option<usize> {
    known
        .get(&(!known.is_empty()).then(|| inode(path))??)
        .copied()
}

fn first_beneath(labels: &BTreeMap<PathBuf, usize>, folder: &Path) -> Option<usize> {
    let mut later = labels.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    let (path, label) = later.next()?;
    path.starts_with(folder).then_some(*label)
}

impl Rules {
    pub(super) fn expect_other_spellings(&mut self) {
        for (path, label) in &self.hidden {
            let mut inodes = path.ancestors().map(|path| Some((inode(path)?, *label)));
            self.spelt_otherwise.extend(inodes.next().flatten());
            self.above_those.extend(inodes.flatten());
        }
    }

    pub fn hides(&self, real: &Path) -> Option<usize> {
        if self.hidden.is_empty() {
            return None;
        }
        let label = |path| {
            self.hidden
                .get(path)
                .copied()
                .or_else(|| by_inode(&self.spelt_otherwise, path))
        };
        real.ancestors().find_map(label)
    }

    /// Whether a hidden file opens all the same.
    pub fn opens(&self, real: &Path) -> bool {
        let label = self.hidden.get(real).and_then(|it| self.labels.get(*it));
        label.is_some_and(|it| it.opens) && self.masked.get(real).is_some_and(Metadata::is_file)
    }

    /// The ids that git would give the masks. Any file may be empty, or one blank line.
    pub fn blobs_of_masks(&self) -> HashSet<Vec<u8>> {
        let masks = (self.masked.iter()).filter(|(path, it)| it.len() > 1 && self.opens(path));
        masks
            .filter_map(|(_, it)| mask::blobs_of_mask(it))
            .flatten()
            .collect()
    }

    /// The first hidden path beneath a folder.
    pub fn hidden_beneath(&self, folder: &Path) -> Option<usize> {
        first_beneath(&self.hidden, folder).or_else(|| by_inode(&self.above_those, folder))
    }

    /// A rule that the next run would lose if it could not see into a folder.
    pub fn carried_from_beneath(&self, folder: &Path) -> Option<usize> {
        let mut masked = self.masked.iter();
        let has_other_names = |(path, it): &(&PathBuf, &Metadata)| {
            it.is_file() && it.nlink() > 1 && path.starts_with(folder)
        };
        first_beneath(&self.carriers, folder)
            .or_else(|| self.hides(masked.find(has_other_names)?.0))
    }
}
