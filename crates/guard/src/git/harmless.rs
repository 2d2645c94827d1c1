//! The settings that a command may write. None names a program, or a file for git to read or write.

use fumehood_plan::rules::git::config::Entry;

/// Harmless whatever their value.
const ANY_VALUE: &[&str] = &[
    "advice.*",
    "author.email",
    "author.name",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "branch.sort",
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.*.vscode-merge-base",
    "color.*",
    "color.*.*",
    "commit.gpgsign",
    "commit.verbose",
    "committer.email",
    "committer.name",
    "core.abbrev",
    "core.autocrlf",
    "core.bare",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.longpaths",
    "core.precomposeunicode",
    "core.quotepath",
    "core.safecrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.whitespace",
    "diff.algorithm",
    "diff.renames",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune",
    "gc.auto",
    "gc.autodetach",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "maintenance.auto",
    "merge.conflictstyle",
    "merge.ff",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "rebase.autosquash",
    "rebase.autostash",
    "rebase.updaterefs",
    "remote.*.fetch",
    "remote.*.gh-resolved",
    "remote.*.tagopt",
    "rerere.enabled",
    "submodule.active",
    "submodule.*.active",
    "submodule.*.branch",
    "tag.gpgsign",
    "user.email",
    "user.name",
];

/// These are harmless only with some values.
pub const ADDRESSES: &[&str] = &["remote.*.pushurl", "remote.*.url", "submodule.*.url"];
/// On a remote that the user had, a push would delete branches.
pub const MIRROR: &[&str] = &["remote.*.mirror"];
pub const REMOTES: &[&str] = &[
    "branch.*.pushremote",
    "branch.*.remote",
    "remote.pushdefault",
];
pub const WORKING_TREE: &[&str] = &["core.worktree"];
pub const HASH: &[&str] = &["extensions.objectformat"];

pub fn with_any_value(entry: &Entry) -> bool {
    let is_one_of = |values: &[&str]| values.iter().any(|it| it.as_bytes() == entry.written);
    entry.is_among(ANY_VALUE)
        || (entry.is_among(&["submodule.*.update"])
            && is_one_of(&["checkout", "merge", "none", "rebase"]))
        || (entry.is_among(&["core.repositoryformatversion"]) && is_one_of(&["0", "1"]))
        // After `://` it names a folder for git to write in.
        || (entry.is_among(&["extensions.refstorage"]) && is_one_of(&["files", "reftable"]))
        || (entry.is_among(&["index.sparse"]) && is_one_of(&["false"]))
}

pub fn is_listed(entry: &Entry) -> bool {
    with_any_value(entry)
        || [ADDRESSES, MIRROR, REMOTES, WORKING_TREE, HASH]
            .iter()
            .any(|keys| entry.is_among(keys))
}
