//! Which folders a working tree's repository is kept in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_index::hash::Kind;

use super::config::{self, Entry};
use super::file::{MAX_SETTINGS_BYTES, read_file};

pub const MAX_POINTER_BYTES: u64 = 8192;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    pub folder: PathBuf,
    /// Where the settings, hooks and objects are. It differs from `folder` in a linked worktree.
    pub common: PathBuf,
    pub tree: Option<PathBuf>,
}

/// The path in a one-line file, as it was written.
pub fn pointer_in(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let line = read_file(file, MAX_POINTER_BYTES).ok()?;
    let written = OsStr::from_bytes(line.strip_prefix(prefix)?.trim_ascii_end());
    Some(file.parent()?.join(written))
}

/// The real path that a one-line file leads to.
fn pointed_at(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    pointer_in(file, prefix)?.canonicalize().ok()
}

/// The one that git goes by.
pub fn last_value<'a>(settings: &'a [Entry], key: &str) -> Option<&'a [u8]> {
    Some(&settings.iter().rfind(|it| it.is_among(&[key]))?.value)
}

/// Git heeds an extension only in version 1 of the format.
pub fn hash_of(settings: &[Entry]) -> Kind {
    let last = |key| last_value(settings, key);
    match ["core.repositoryformatversion", "extensions.objectformat"].map(last) {
        [Some(b"1"), Some(b"sha256")] => Kind::Sha256,
        _ => Kind::Sha1,
    }
}

pub fn is_sparse(settings: &[Entry]) -> bool {
    last_value(settings, "core.sparsecheckout").is_some_and(|it| {
        ["true", "yes", "on", "1"]
            .iter()
            .any(|on| it.eq_ignore_ascii_case(on.as_bytes()))
    })
}

impl Repository {
    /// The repository of a working tree. It counts even without a `HEAD`, which could be put back.
    pub fn of_tree(tree: &Path) -> Option<Self> {
        let mark = tree.join(".git");
        let kind = mark.symlink_metadata().ok()?.file_type();
        let folder = if kind.is_dir() {
            mark
        } else {
            pointed_at(&mark, b"gitdir: ").or_else(|| mark.canonicalize().ok())?
        };
        Some(Self::in_folder(folder, Some(tree.into())))
    }

    pub fn in_folder(folder: PathBuf, tree: Option<PathBuf>) -> Self {
        Self {
            common: pointed_at(&folder.join("commondir"), b"").unwrap_or_else(|| folder.clone()),
            folder,
            tree,
        }
    }

    /// The repository that an entry named `.git` or `HEAD` is the mark of.
    pub fn around(mark: &Path) -> Option<Self> {
        let parent = mark.parent()?;
        if !mark.ends_with("HEAD") {
            return Self::of_tree(parent);
        }
        let is_bare = !parent.iter().any(|name| name == ".git");
        is_bare
            .then(|| Self::in_folder(parent.into(), None))
            .filter(|bare| {
                bare.common.join("objects").is_dir() || bare.common.join("config").is_file()
            })
    }

    pub fn settings_files(&self) -> [PathBuf; 2] {
        [
            self.common.join("config"),
            self.folder.join("config.worktree"),
        ]
    }

    /// What its own files set, without what they include.
    pub fn own_entries(&self) -> Vec<Entry> {
        let files = self.settings_files();
        let texts = files
            .iter()
            .flat_map(|it| read_file(it, MAX_SETTINGS_BYTES));
        texts
            .flat_map(|text| config::parse(&text))
            .flatten()
            .collect()
    }

    pub fn branch(&self) -> Option<Vec<u8>> {
        let head = read_file(&self.folder.join("HEAD"), MAX_POINTER_BYTES).ok()?;
        Some(
            head.strip_prefix(b"ref: refs/heads/")?
                .trim_ascii_end()
                .into(),
        )
    }

    pub fn hash(&self) -> Kind {
        // A new worktree's `commondir` may still be to come, and can only lead two folders up.
        let is_listed = (self.folder.parent()).is_some_and(|list| list.ends_with("worktrees"));
        let common = if is_listed && !self.common.join("config").exists() {
            self.folder.join("../..")
        } else {
            self.common.clone()
        };
        let text = read_file(&common.join("config"), MAX_SETTINGS_BYTES).unwrap_or_default();
        hash_of(&config::parse(&text).unwrap_or_default())
    }

    pub fn is_sparse(&self) -> bool {
        is_sparse(&self.own_entries())
    }

    pub fn has_sha256(&self) -> bool {
        self.hash() == Kind::Sha256
    }

    /// The working tree that a linked worktree's or a submodule's folder says is its own.
    pub fn named_tree(&self) -> Option<PathBuf> {
        if self.folder == self.common {
            let settings = self.own_entries();
            let tree = last_value(&settings, "core.worktree")?;
            return self
                .folder
                .join(OsStr::from_bytes(tree))
                .canonicalize()
                .ok();
        }
        let mark = pointer_in(&self.folder.join("gitdir"), b"")?;
        let is_listed = self.folder.parent() == Some(&self.common.join("worktrees"));
        mark.parent()?.canonicalize().ok().filter(|_| is_listed)
    }

    /// That, or the folder that holds it as `.git`.
    pub fn own_tree(&self) -> Option<PathBuf> {
        let beside = (self.folder.parent()).filter(|_| self.folder.ends_with(".git"));
        beside.map(Into::into).or_else(|| self.named_tree())
    }

    /// The folder that git needs beside `workspace`, if that is a linked worktree or a submodule.
    /// Anyone can write a `.git` file, so the folder that it names must name the workspace back.
    pub fn kept_outside(workspace: &Path) -> Option<PathBuf> {
        let repository = Self::of_tree(workspace)?;
        let is_needed =
            !repository.common.starts_with(workspace) && repository.named_tree()? == workspace;
        is_needed.then_some(repository.common)
    }
}
