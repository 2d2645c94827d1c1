//! What `diff`, `apply` and `undo` say. A path is from the top of the project, and is the sandbox's own text.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

fn as_text<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&path.to_string_lossy())
}

fn as_text_if_any<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(to)
}

/// What became of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its contents, mode or kind differ.
    Modified,
    /// It is gone.
    Deleted,
    /// It was moved there, and perhaps changed.
    Renamed,
}

/// One difference between the private copy and the project as it was copied.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Where it is now.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// Where it was, if it was renamed.
    #[serde(serialize_with = "as_text_if_any")]
    pub from: Option<PathBuf>,
    /// What became of it.
    pub kind: ChangeKind,
    /// As `stat` gives it, with the bits of its kind.
    pub old_mode: Option<u32>,
    /// The same, in the private copy.
    pub new_mode: Option<u32>,
    /// Whether its contents are not shown, for being binary or too large.
    pub is_binary: bool,
    /// Lines added.
    pub insertions: usize,
    /// Lines removed.
    pub deletions: usize,
    /// Its hunks in the unified format. Whatever a terminal would act on is escaped.
    pub patch: String,
    /// Whether anything in those is.
    #[doc(hidden)]
    #[serde(skip)]
    pub has_escapes: bool,
    /// Why the host would run it.
    pub runs_on_host: Option<String>,
    /// Why `apply` would leave it out.
    pub withheld: Option<String>,
    /// Whether the project's own has changed too, and the two cannot be merged.
    pub is_conflict: bool,
}

/// A commit that the project does not have.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Commit {
    /// Its hash.
    pub id: String,
    /// The first line of its message.
    pub subject: String,
    /// The paths that it touches.
    pub paths: Vec<String>,
    /// Those of them that keep the user's branch from moving to it.
    pub withheld: Vec<String>,
}

/// All that is waiting for review.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// What would run on the host comes first.
    pub changes: Vec<Change>,
    /// Newest first.
    pub commits: Vec<Commit>,
    /// What the user's branch would gain from those commits, where `changes` do not show it.
    pub only_committed: Vec<Change>,
    /// How many changed files the project's rules ignore.
    pub ignored_files: u64,
    /// Their size.
    pub ignored_bytes: u64,
    /// What else the caller should know.
    pub warnings: Vec<String>,
}

/// What `apply` does.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Applied {
    /// The paths that change in the project.
    pub paths: Vec<PathBuf>,
    /// Those of them that are not as the last `diff` showed, and the branch's own path if its commits are not.
    pub unseen: Vec<PathBuf>,
    /// Those of them that are merged with the user's own edits.
    pub merged: Vec<PathBuf>,
    /// What is left out, with the reason.
    pub withheld: Vec<(PathBuf, String)>,
    /// How many ignored files are left out.
    pub ignored_files: u64,
    /// The references at which the sandbox's commits are put.
    pub references: Vec<String>,
    /// The user's branch, if it moves forward.
    pub moved_branch: Option<String>,
    /// What else the caller should know, such as why it does not.
    pub warnings: Vec<String>,
}

/// What `undo` has done.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Undone {
    /// The paths that are as they were before the `apply`.
    pub restored: Vec<PathBuf>,
    /// Those that have been edited since, and were left.
    pub kept: Vec<PathBuf>,
    /// Why the user's branch could not be moved back.
    pub warnings: Vec<String>,
}
