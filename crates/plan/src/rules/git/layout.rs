//! What may stand where in a git folder. A path that is not listed here is refused.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A file whose contents decide what git reads, writes or runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Config,
    Index,
    /// `.git` as a file, which names a git folder.
    GitFile,
    /// `gitdir` of a linked worktree, which names its `.git`.
    GitDir,
    CommonDir,
    /// The steps that a rebase has left.
    Todo,
    /// The references that an unfinished rebase will write.
    Branches,
    /// The program that an unfinished rebase merges with.
    Strategy,
    ApplyOptions,
    SequencerOptions,
    /// The paths whose resolutions `git rerere` is waiting to record.
    Conflicts,
    /// The list of a reftable's files.
    Tables,
    PackedRefs,
    /// One that could be symbolic, so that git would write to what it names.
    Reference,
}

/// A file that git believes without checking it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sealed {
    Object,
    Pack,
    PackIndex,
    /// A pack's objects, in the order of their offsets.
    ReverseIndex,
    /// An object of Git LFS.
    LargeFile,
    /// One of a reftable's files.
    Table,
    /// What git has worked out from the objects, such as a commit-graph.
    Cache,
}

/// What may be at one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Folder,
    File,
    FileOrFolder,
    /// `HEAD` of a git folder. Without it, the folder would not be known for one.
    Head,
    /// `HEAD` where there is none yet. It would make a git folder of what is beside it.
    NewHead,
    /// `.git`, which is a folder or a [`Format::GitFile`].
    Mark,
    Judged(Format),
    Sealed(Sealed),
    /// Where git prepares a judged or sealed file. One that the host's git has made is not the command's.
    Lock,
    /// The file or link with which `git init` tests the file system.
    Probe,
    Hook,
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Main,
    /// Under `modules`.
    Submodule,
    /// Under `worktrees`.
    Worktree,
}

/// A path's place in a git folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub folder: PathBuf,
    pub kind: Kind,
    pub slot: Slot,
}

/// Folders of references, logs, objects and unfinished work, whose entries have any name.
const TREES: &[&str] = &[
    "NOTES_MERGE_WORKTREE",
    "lfs",
    "logs",
    "lost-found",
    "objects",
    "rebase-apply",
    "rebase-merge",
    "refs",
    "reftable",
    "rr-cache",
    "sequencer",
    "subtree-cache",
];
/// Beside the names in capitals, such as `ORIG_HEAD`.
const FILES: &[&str] = &[
    "ADD_EDIT.patch",
    "addp-hunk-edit.diff",
    "description",
    "gc.log",
    "gc.pid",
    "locked",
    "packed-refs",
    "rebased-patches",
    "shallow",
];
const OTHER_NAMES: &[&str] = &[
    "HEAD",
    "branches",
    "commondir",
    "config",
    "config.lock",
    "config.worktree",
    "hooks",
    "index",
    "info",
    "modules",
    "packed-refs.new",
    "remotes",
    "worktrees",
];

/// Whether git gives `name` a meaning at the top of a git folder.
pub fn is_gits_name(name: &str) -> bool {
    TREES.contains(&name)
        || FILES.contains(&name)
        || OTHER_NAMES.contains(&name)
        || name.starts_with("sharedindex.")
        || is_in_capitals(name)
}

fn is_in_capitals(name: &str) -> bool {
    let starts = [
        "AUTO_", "BISECT_", "MERGE_", "NOTES_", "REPLACE_", "SQUASH_",
    ];
    let ends = ["_HEAD", "_EDITMSG", "_DESCRIPTION"];
    (starts.iter().any(|start| name.starts_with(start))
        || ends.iter().any(|end| name.ends_with(end)))
        && name
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

/// The swap file or backup of a message that git has opened an editor on. No reference can have such a name.
fn is_an_editors(name: &str) -> bool {
    let swapped = name.strip_prefix('.').and_then(|it| it.rsplit_once(".sw"));
    let edited = (swapped.map(|(edited, _)| edited)).or(name.strip_suffix('~'));
    edited.is_some_and(|it| is_in_capitals(it) || FILES.contains(&it))
}

fn is_probe(name: &str) -> bool {
    let is_gits = name.len() == 7
        && name.starts_with('t')
        && name.bytes().all(|it| it.is_ascii_alphanumeric());
    is_gits || name.starts_with("_git2_")
}

pub fn has_head(folder: &Path) -> bool {
    let head = folder.join("HEAD").symlink_metadata();
    head.is_ok_and(|head| !head.is_dir())
}

/// Places the path that `names` lead to from a git folder.
pub fn place(folder: &Path, kind: Kind, names: &[&OsStr]) -> Place {
    let text = Vec::from_iter(names.iter().map(|name| name.to_str().unwrap_or("?")));
    let inner = |depth: usize, kind| {
        let (own, rest) = names.split_at_checked(depth).unwrap_or((names, &[]));
        (
            folder
                .iter()
                .chain(own.iter().copied())
                .collect::<PathBuf>(),
            kind,
            rest,
        )
    };
    let (folder, kind, rest) = match text.as_slice() {
        ["worktrees", _, ..] if kind != Kind::Worktree => inner(2, Kind::Worktree),
        // A submodule's name may have slashes, so its folder is the first that has a `HEAD`.
        ["modules", _, ..] => {
            let mut candidates = (2..=names.len()).map(|depth| inner(depth, Kind::Submodule));
            match candidates.find(|(folder, ..)| has_head(folder)) {
                Some(found) => found,
                None => {
                    let (slot, depth) = before_head(&text);
                    let (folder, kind, _) = inner(depth, Kind::Submodule);
                    return Place { folder, kind, slot };
                }
            }
        }
        _ => {
            return Place {
                slot: slot(folder, kind, &text, names),
                folder: folder.into(),
                kind,
            };
        }
    };
    place(&folder, kind, rest)
}

/// What `git init` writes under `modules` before `HEAD`, and how many names lead to its git folder.
fn before_head(names: &[&str]) -> (Slot, usize) {
    let (slot, own_names) = match names {
        _ if names.iter().any(|name| name.eq_ignore_ascii_case(".git")) => (Slot::Nothing, 0),
        [_, _, .., "hooks", name] if name.ends_with(".sample") => (Slot::File, 2),
        [_, _, .., "HEAD"] => (Slot::NewHead, 1),
        [_, _, .., "info", "exclude"] => (Slot::File, 2),
        [_, _, .., "reftable", name] if starts_with_any(name, &["0x", "tables.list"]) => {
            (Slot::File, 2)
        }
        [_, _, .., "config.lock"] => (Slot::Lock, 1),
        [_, _, .., "HEAD.lock" | "description"] => (Slot::File, 1),
        [_, _, .., "config"] => (Slot::Judged(Format::Config), 1),
        [_, _, .., name] if is_probe(name) => (Slot::Probe, 1),
        _ => (Slot::Folder, 0),
    };
    (slot, names.len() - own_names)
}

fn slot(folder: &Path, kind: Kind, text: &[&str], names: &[&OsStr]) -> Slot {
    let is_worktree = kind == Kind::Worktree;
    // Inside a tree most names are free, and the file system may ignore case.
    let second = text.get(1).map(|name| name.to_uppercase().to_lowercase());
    let mut text = text.to_vec();
    if let (Some(name), Some(folded)) = (text.get_mut(1), &second) {
        *name = folded;
    }
    match *text {
        ["objects" | "hooks" | "config" | "config.lock", ..] if is_worktree => Slot::Nothing,
        [] | ["branches" | "hooks" | "info" | "modules" | "worktrees"] => Slot::Folder,
        ["hooks", name] if name.ends_with(".sample") => Slot::File,
        ["hooks", ..] => Slot::Hook,
        ["HEAD"] => Slot::Head,
        ["config" | "config.worktree"] => Slot::Judged(Format::Config),
        ["commondir"] if is_worktree => Slot::Judged(Format::CommonDir),
        ["gitdir"] if is_worktree => Slot::Judged(Format::GitDir),
        ["index"] => Slot::Judged(Format::Index),
        ["MERGE_RR"] => Slot::Judged(Format::Conflicts),
        ["packed-refs"] => Slot::Judged(Format::PackedRefs),
        // The user would be shown one commit, and push another.
        ["refs", "replace", ..] => Slot::Nothing,
        // The user's next commit would apply it, though nothing shows that it is there.
        ["MERGE_AUTOSTASH" | "MERGE_AUTOSTASH.lock"] => Slot::Nothing,
        ["reftable", "tables.list"] => Slot::Judged(Format::Tables),
        ["config.lock" | "config.worktree.lock" | "MERGE_RR.lock"]
        | ["packed-refs.lock" | "packed-refs.new"]
        | ["reftable", "tables.list.lock"] => Slot::Lock,
        // Git only tells the user what one of these says.
        [name] if name.ends_with("~pid.lock") && !name.starts_with("sharedindex") => Slot::File,
        [name] if name.starts_with("sharedindex.") => Slot::Judged(Format::Index),
        [name] if starts_with_any(name, &["index.", "next-index-", "sharedindex_"]) => Slot::Lock,
        [name] if TREES.contains(&name) => Slot::Folder,
        [name] if is_probe(name) => Slot::Probe,
        [name] if is_an_editors(name) => Slot::File,
        [name] => {
            let name = name.strip_suffix(".lock").unwrap_or(name);
            let is_known = name == "HEAD"
                || FILES.contains(&name)
                || is_in_capitals(name)
                || starts_with_any(name, &["shallow_", "fast_import_crash_"]);
            if is_known { Slot::File } else { Slot::Nothing }
        }
        ["info", name]
            if starts_with_any(name, &["attributes", "exclude", "refs", "sparse-checkout"]) =>
        {
            Slot::File
        }
        ["objects", "info", name, ..]
            if !starts_with_any(name, &["commit-graph", "packs", "tmp_"]) =>
        {
            Slot::Nothing
        }
        ["rebase-merge", "git-rebase-todo"] => Slot::Judged(Format::Todo),
        ["rebase-merge" | "rebase-apply", "strategy"] => Slot::Judged(Format::Strategy),
        ["rebase-merge" | "rebase-apply", "head-name" | "update-refs"] => {
            Slot::Judged(Format::Branches)
        }
        ["rebase-apply", "apply-opt"] => Slot::Judged(Format::ApplyOptions),
        ["sequencer", "opts"] => Slot::Judged(Format::SequencerOptions),
        ["rebase-merge", "git-rebase-todo.lock" | "update-refs.lock"]
        | ["sequencer", "opts.lock"] => Slot::Lock,
        [top, ..] if TREES.contains(&top) && !hides_a_repository(folder, names) => {
            Slot::FileOrFolder
        }
        _ => Slot::Nothing,
    }
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

/// Git takes any folder for a repository that has a `.git`, or a `HEAD` beside `objects` or
/// `commondir`. Each but the first is a valid name for a branch, so only the pair is refused.
fn hides_a_repository(folder: &Path, names: &[&OsStr]) -> bool {
    let mut parent = folder.to_owned();
    names.iter().enumerate().any(|(depth, name)| {
        let is = |wanted: &str| name.as_bytes().eq_ignore_ascii_case(wanted.as_bytes());
        let has = |sibling| parent.join(sibling).symlink_metadata().is_ok();
        let hides = depth > 0
            && (is(".git")
                || (is("HEAD") && (has("objects") || has("commondir")))
                || ((is("objects") || is("commondir")) && has("HEAD")));
        parent.push(name);
        hides
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_has_its_slot_in_its_own_git_folder() {
        let top = tempfile::tempdir().unwrap();
        for file in [
            "modules/a/b/HEAD",
            "refs/remotes/o/HEAD",
            "refs/x/objects/y",
        ] {
            let file = top.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let config = Slot::Judged(Format::Config);
        for (path, folder, slot) in [
            ("refs/heads/config", "", Slot::FileOrFolder),
            ("refs/heads/objects/x", "", Slot::FileOrFolder),
            ("refs/remotes/o/objects/x", "", Slot::Nothing),
            ("refs/x/HEAD", "", Slot::Nothing),
            ("refs/Replace/a", "", Slot::Nothing),
            ("info/grafts", "", Slot::Nothing),
            ("logs/.git", "", Slot::Nothing),
            (".git", "", Slot::Nothing),
            ("y/config", "", Slot::Nothing),
            ("commondir", "", Slot::Nothing),
            ("remotes/origin", "", Slot::Nothing),
            ("objects/info/alternates", "", Slot::Nothing),
            ("hooks/pre-commit", "", Slot::Hook),
            ("ORIG_HEAD.lock", "", Slot::File),
            ("packed-refs.new", "", Slot::Lock),
            ("modules/a/b/config", "modules/a/b", config),
            ("modules/a/b/hooks/x", "modules/a/b", Slot::Hook),
            (
                "modules/a/b/modules/c/config",
                "modules/a/b/modules/c",
                config,
            ),
            ("modules/new/HEAD", "modules/new", Slot::NewHead),
            ("modules/new/hooks/x", "modules/new/hooks/x", Slot::Folder),
            ("worktrees/w/config", "worktrees/w", Slot::Nothing),
            (
                "worktrees/w/index",
                "worktrees/w",
                Slot::Judged(Format::Index),
            ),
        ] {
            let found = place(top.path(), Kind::Main, &Vec::from_iter(Path::new(path)));
            assert_eq!(
                (found.folder, found.slot),
                (top.path().join(folder), slot),
                "{path}"
            );
        }
    }
}
