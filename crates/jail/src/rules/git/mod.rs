//! Git's layout: which folders a working tree's repository is kept in.

mod mirror;
mod settings;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};

use crate::sys::files;
pub use mirror::files_for_sandbox;
pub use settings::{Setting, paths_in, program, settings};

const MAX_SETTINGS_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    pub folder: PathBuf,
    /// Where the settings, hooks and objects are. It differs from `folder` in a linked worktree.
    pub common: PathBuf,
    pub tree: Option<PathBuf>,
}

/// A regular file of no more than `limit` bytes. A FIFO in its place does not block.
pub fn read_file(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = File::from(
        files::open(
            CWD,
            path,
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
        )
        .ok()?,
    );
    file.metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= limit)?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The real path that a one-line file leads to.
fn pointed_at(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let line = read_file(file, 8192)?;
    let written = OsStr::from_bytes(line.strip_prefix(prefix)?.trim_ascii_end());
    file.parent()?.join(written).canonicalize().ok()
}

impl Repository {
    /// The repository that an entry named `.git` or `HEAD` is the mark of.
    pub fn around(mark: &Path) -> Option<Self> {
        let parent = mark.parent()?;
        let (folder, tree) = if mark.ends_with("HEAD") {
            (
                Some(parent.to_owned()).filter(|folder| !folder.ends_with(".git"))?,
                None,
            )
        } else {
            (
                pointed_at(mark, b"gitdir: ").or_else(|| mark.canonicalize().ok())?,
                Some(parent.to_owned()),
            )
        };
        let common = pointed_at(&folder.join("commondir"), b"").unwrap_or_else(|| folder.clone());
        (folder.join("HEAD").exists() && common.join("objects").is_dir()).then_some(Self {
            folder,
            common,
            tree,
        })
    }

    /// A project can hold files that make any of its folders look like a bare repository, but no
    /// commit can hold a `.git`.
    pub fn is_only_for_git(&self, folder: &Path) -> bool {
        match &self.tree {
            Some(tree) => !tree.starts_with(folder),
            None => folder.iter().any(|name| name == ".git"),
        }
    }

    /// False where asking git is sure to find nothing of the repository's own.
    pub fn may_name_paths(&self) -> bool {
        let files = [
            self.common.join("config"),
            self.folder.join("config.worktree"),
        ];
        files
            .iter()
            .filter_map(|file| read_file(file, MAX_SETTINGS_BYTES))
            .any(|bytes| {
                let text = String::from_utf8_lossy(&bytes).to_lowercase();
                ["hookspath", "include", "fsmonitor"]
                    .iter()
                    .any(|word| text.contains(word))
            })
    }

    /// The folder that git needs beside `workspace`, if that is a linked worktree or a submodule.
    /// Anyone can write a `.git` file, so the folder that it names must name the workspace back.
    pub fn kept_outside(workspace: &Path, git: Option<&Path>) -> Option<PathBuf> {
        let mark = workspace.join(".git");
        let repository =
            Self::around(&mark).filter(|repository| !repository.common.starts_with(workspace))?;
        let Self { folder, common, .. } = &repository;
        let is_named_back = if folder == common {
            let settings = settings(git?, Some(&repository)).ok()?;
            let tree = settings
                .iter()
                .rfind(|setting| setting.key == "core.worktree" && !setting.is_the_users)?;
            folder.join(&tree.value).canonicalize().ok()? == workspace
        } else {
            folder.parent() == Some(&common.join("worktrees"))
                && pointed_at(&folder.join("gitdir"), b"")? == mark
        };
        is_named_back.then_some(repository.common)
    }
}
