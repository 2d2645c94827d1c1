//! What git keeps in the sandbox that `apply` cannot bring back. The user is told of each, and `rm` does
//! not discard it unasked.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::Path;

use super::changes::Review;
use super::git::{is_branch_name, is_id, most_bytes};
use super::layers::Found;
use crate::tree::kind_of;

/// The folders of a repository that come back, or that hold no work.
const NO_LOSS: &[&str] = &[
    "branches",
    "fsmonitor--daemon",
    "hooks",
    "info",
    "lfs",
    "logs",
    "lost-found",
    "objects",
    "refs",
    "rr-cache",
];
/// The same for references.
const PASSING: &[&str] = &[
    "bisect",
    "fumehood",
    "original",
    "prefetch",
    "remotes",
    "rewritten",
    "stash",
];
const UNFINISHED: &[&str] = &[
    "CHERRY_PICK_HEAD",
    "MERGE_HEAD",
    "REVERT_HEAD",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
];
const IN_THE_MIDDLE: &str = "the sandbox's git is in the middle of a merge or a rebase, and may have \
    stashed your edits: finish or abort that there";
const ANOTHER_WORKTREE: &str =
    "the sandbox has another worktree, of which only commits on a branch can be brought back";
const MAX_NAMED: usize = 8;

type Test = fn(&Path) -> bool;

/// For an entry of the repository's folder: which new files there are work, and the warning about them.
fn loss_at(path: &Path, is_folder: bool) -> Option<(Test, String)> {
    let any: Test = |_| true;
    let (is_work, warning): (Test, &str) = match &*path.file_name()?.to_string_lossy() {
        name if UNFINISHED.contains(&name) => (any, IN_THE_MIDDLE),
        name if !is_folder || NO_LOSS.contains(&name) => return None,
        "modules" => (is_tip, "commits in a submodule cannot be brought back"),
        "reftable" => (any, "commits in reftables cannot be brought back"),
        "worktrees" => (is_of_a_worktree, ANOTHER_WORKTREE),
        _ => {
            return Some((
                any,
                format!("changes in {} cannot be brought back", path.display()),
            ));
        }
    };
    Some((is_work, warning.into()))
}

fn is_tip(path: &Path) -> bool {
    let places = ["refs/heads", "refs/tags", "refs/stash", "reftable"];
    let is_a_place = |folder: &Path| places.iter().any(|it| folder.ends_with(it));
    path.ends_with("HEAD") || path.ancestors().any(is_a_place)
}

/// A new worktree, a head that has moved, or an unfinished merge. A commit on a branch changes only the log.
fn is_of_a_worktree(path: &Path) -> bool {
    path.ends_with("gitdir")
        || (path.ends_with("HEAD") && !path.ends_with("logs/HEAD"))
        || path
            .iter()
            .any(|name| UNFINISHED.iter().any(|it| name == *it))
}

/// Whether a reference of the project's own repository is one that `apply` leaves behind.
fn is_left_behind(name: &str) -> bool {
    match name.strip_prefix("refs/heads/") {
        Some(branch) => !is_branch_name(branch) || branch.contains(char::REPLACEMENT_CHARACTER),
        None => (name.split('/').nth(1)).is_some_and(|it| !PASSING.contains(&it)),
    }
}

impl Review<'_> {
    /// A warning for each.
    pub fn stranded(&self) -> Vec<String> {
        let nested = self.repositories_within().filter(|it| {
            self.new_reference(it, |name| !name.starts_with("refs/remotes/"))
                .is_some()
                || self.losses_in(it).next().is_some()
        });
        let nested = nested.map(|it| format!("commits in {} cannot be brought back", it.display()));
        let other = (self.state.first_tips.as_ref())
            .and_then(|_| self.new_reference(".git".as_ref(), is_left_behind));
        let other = other.map(|name| {
            format!("{name:.200} cannot be brought back, since only stashes and branches with ordinary names can")
        });
        let mut all = Vec::from_iter(
            self.losses_in(".git".as_ref())
                .chain(other)
                .chain(nested)
                .take(MAX_NAMED),
        );
        all.dedup();
        all
    }

    fn losses_in(&self, repository: &Path) -> impl Iterator<Item = String> {
        // A repository that the sandbox has made is a change of its own.
        let is_the_projects = self.stat(repository).is_ok_and(|it| it.is_some());
        let entries = is_the_projects.then(|| self.layers.list(repository));
        entries.into_iter().flatten().filter_map(|(path, found)| {
            let (is_work, warning) = loss_at(&path, kind_of(&found.stat).is_dir())?;
            let mut new = self.layers.new_files(&path);
            new.any(|(file, _)| is_work(&file)).then_some(warning)
        })
    }

    /// A chosen reference in a git folder, which the project lacks or has at another commit.
    fn new_reference(&self, folder: &Path, is_chosen: impl Fn(&str) -> bool) -> Option<String> {
        let packed = folder.join("packed-refs");
        let own_packed = LazyCell::new(|| {
            HashSet::<String>::from_iter(self.own_text(&packed).lines().map(Into::into))
        });
        let is_new = |id: &str, name: &str| {
            is_id(id)
                && !own_packed.contains(&format!("{id} {name}"))
                && self.own_text(&folder.join(name)).trim() != id
        };
        let mut loose = ["HEAD", "refs"]
            .iter()
            .flat_map(|it| self.layers.new_files(&folder.join(it)));
        let loose = loose.find_map(|(path, found)| {
            let name = path.strip_prefix(folder).ok()?.to_string_lossy();
            (is_chosen(&name) && is_new(self.text(&path, &found).trim(), &name))
                .then(|| name.into())
        });
        loose.or_else(|| {
            let (path, found) = self.layers.new_files(&packed).next()?;
            let text = self.text(&path, &found);
            let mut lines = text.lines().filter_map(|it| it.split_once(' '));
            let (_, name) = lines.find(|(id, name)| is_chosen(name) && is_new(id, name))?;
            Some(name.into())
        })
    }

    /// Empty if it cannot be read.
    fn text(&self, path: &Path, found: &Found) -> String {
        let read = self
            .layers
            .tree(found)
            .and_then(|it| it.read(path, most_bytes(path)));
        String::from_utf8_lossy(&read.ok().flatten().unwrap_or_default()).into()
    }

    fn own_text(&self, path: &Path) -> String {
        let read = self.host.read(path, most_bytes(path));
        String::from_utf8_lossy(&read.ok().flatten().unwrap_or_default()).into()
    }
}
