//! What is hidden and protected inside the grants, worked out on the host before a run.
//!
//! Hiding is a mount over what exists. Protecting is a question that the guard asks of each write.

mod compose;
mod exempt;
pub mod git;
mod survey;

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use fumehood_policy::Matcher;

pub use compose::compose;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Hide,
    Protect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Agent,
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
}

/// Every number here is a place in `labels`.
#[derive(Debug, Default)]
pub struct Rules {
    pub labels: Vec<Label>,
    pub protected: Matcher,
    /// What gets a mount over it.
    pub masked: BTreeMap<PathBuf, Metadata>,
    /// The masked paths and the links to them. Moved, they would escape the next run's patterns.
    pub hidden: BTreeMap<PathBuf, usize>,
    /// Protected files that have another name, by device and inode.
    pub linked: HashMap<(u64, u64), usize>,
    /// Where relative patterns start.
    pub project: PathBuf,
}

impl Rules {
    pub fn hides(&self, real: &Path) -> Option<usize> {
        if self.hidden.is_empty() {
            return None;
        }
        real.ancestors()
            .find_map(|path| self.hidden.get(path))
            .copied()
    }

    /// The first hidden path beneath a folder.
    pub fn hidden_beneath(&self, folder: &Path) -> Option<usize> {
        let mut later = self
            .hidden
            .range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        later
            .next()
            .filter(|(path, _)| path.starts_with(folder))
            .map(|(_, label)| *label)
    }
}
