//! What is remembered of a private copy from one command to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use fumehood_plan::rules::git::Tracked;
use serde::{Deserialize, Serialize};

use super::inherited::{self, Bases, Inherited};
use super::version::{Objects, Version};
use crate::error::Result;
use crate::json::{self, Name, by_path};
use crate::sandbox::Stored;

/// Git's index, as it was when the copy was taken.
pub const INDEX: &str = "index";

/// Commits by the name of their branch, or by `HEAD` where that is on none.
pub type Tips = BTreeMap<String, String>;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    #[serde(with = "by_path")]
    pub bases: Bases,
    /// The sandbox's work that the user has put in the project themselves. It is the base only while the
    /// project still has it, so that work which they have tried and taken back still waits.
    #[serde(default, with = "by_path")]
    pub agreed: Bases,
    /// The base mode of each folder that `apply` has written in, whose times no longer tell of a `chmod`.
    #[serde(default, with = "by_path")]
    pub folder_modes: BTreeMap<PathBuf, u32>,
    /// Paths that the user has moved in with their folder, whose times stop showing that once `apply` writes in it.
    #[serde(default)]
    pub moved_in: BTreeSet<Name>,
    /// What the last `diff` showed.
    #[serde(with = "by_path")]
    pub seen: BTreeMap<PathBuf, Option<Version>>,
    /// The project's ignore rules in each folder, as they were when they were first needed.
    #[serde(with = "by_path")]
    pub ignores: BTreeMap<PathBuf, String>,
    /// The project's own when the copy was taken. `None` if it is not the top of a repository.
    pub first_tips: Option<Tips>,
    /// The repository whose index was kept: the top of its tree, and the git folder with its objects.
    pub repository: Option<(Name, Name)>,
    pub has_sha256: bool,
    /// The commit that the last `diff` showed the user's branch would move to.
    pub seen_tip: Option<String>,
    /// The sandbox's that the project has been given.
    pub given_tips: Tips,
    /// What its ancestors had applied and could still undo when they were forked, oldest first.
    #[serde(default)]
    pub inherited: Vec<Inherited>,
}

impl State {
    /// Where the index's paths and the ignore rules start, and the project's path from there.
    pub fn top<'a>(&self, project: &'a Path) -> (&'a Path, &'a Path) {
        let is_top = |it: &&Path| {
            self.repository
                .as_ref()
                .is_some_and(|(top, _)| top.0 == **it)
        };
        let top = project.ancestors().find(is_top).unwrap_or(project);
        (top, project.strip_prefix(top).unwrap_or(project))
    }

    /// A path of the project's, as git's index spells it.
    pub fn in_index(&self, project: &Path, path: &Path) -> Vec<u8> {
        self.top(project).1.join(path).into_os_string().into_vec()
    }

    pub fn tracked(&self, stored: &Stored) -> Tracked {
        let bytes = std::fs::read(stored.review().join(INDEX)).unwrap_or_default();
        Tracked::in_index(&bytes, self.has_sha256)
    }

    fn file(stored: &Stored) -> PathBuf {
        stored.review().join("state.json")
    }

    pub fn read(stored: &Stored) -> Result<Self> {
        let mut state: Self = json::read(&Self::file(stored))?.unwrap_or_default();
        inherited::catch_up(
            stored,
            &mut state.inherited,
            &mut state.bases,
            &mut state.agreed,
        );
        Ok(state)
    }

    pub fn save(&self, stored: &Stored, is_durable: bool) -> Result<()> {
        json::write(&Self::file(stored), self, is_durable)
    }
}

pub fn objects(stored: &Stored) -> Objects {
    Objects(stored.review().join("objects"))
}
