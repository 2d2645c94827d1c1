//! What a sandbox has changed in its private copy, and how that reaches the project.
//!
//! Each path has three versions: the sandbox's, the project's, and the base that both started from. The
//! project is not frozen meanwhile, so the base is the project's own version unless that has changed
//! since the copy was taken. Then it is what git's index held, or what was last applied. A later version
//! of the user's takes its place if the sandbox's has every edit in it.

mod apply;
mod bases;
mod branch;
mod changes;
mod commits;
mod compare;
mod diff;
mod dirty;
mod git;
mod ignores;
mod inherited;
pub(crate) mod journal;
mod layers;
mod lfs;
pub(crate) mod manifest;
mod owner;
mod patch;
mod report;
mod restored;
mod risks;
mod shown;
pub(crate) mod snapshot;
mod state;
mod stranded;
#[cfg(test)]
mod tests;
mod transition;
mod version;
mod withheld;

pub use apply::{Prepared, prepare};
pub use commits::{Export, fetch};
pub use diff::{diff, has_any_change, pending};
pub use dirty::keep_dirty_files;
pub use journal::{needs_recovery, recover, undo};
pub use report::{Applied, Change, ChangeKind, Commit, Diff, Undone};
pub use shown::keep_shown_edits;
