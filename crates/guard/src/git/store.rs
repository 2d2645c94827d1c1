//! What may stand where among the objects and references of a repository that was there before the run.
//! One that the run began is the command's own, and may hold any file there.

use std::path::Path;
use std::time::Duration;

use crate::made::Made;
use fumehood_plan::rules::git::layout::{Format, Place, Sealed, Slot};

const BRANCHES: &str = "refs/heads/";
/// `git gc` removes a temporary file after two weeks.
const ABANDONED_AFTER: Duration = Duration::from_secs(13 * 24 * 3600);

/// Narrows a slot where the layout allows any file.
pub fn slot(made: &Made, place: &Place, path: &Path) -> Slot {
    let Ok(inside) = path.strip_prefix(&place.folder) else {
        return place.slot;
    };
    let folded = inside.to_string_lossy().to_ascii_lowercase();
    let names = Vec::from_iter(folded.split('/'));
    let slot = match names[..] {
        ["objects" | "reftable", ..] | ["lfs", "objects", ..] if !folded.is_ascii() => {
            Slot::Nothing
        }
        ["objects", ref rest @ ..] => in_objects(rest),
        ["reftable", name] if is_a_table(name) => Slot::Sealed(Sealed::Table),
        ["reftable", ..] => Slot::Lock,
        ["lfs", "objects", .., name] if is_hex(name, &[64]) => Slot::Sealed(Sealed::LargeFile),
        ["refs", .., name] if name.ends_with(".lock") => Slot::Lock,
        ["refs", _, ..] => Slot::Judged(Format::Reference),
        [name] if is_a_reference(name) => Slot::Judged(Format::Reference),
        [name] if name.strip_suffix(".lock").is_some_and(is_a_reference) => Slot::Lock,
        _ => return place.slot,
    };
    if made.is_users(place) {
        slot
    } else {
        place.slot
    }
}

/// At the top of a git folder. Git writes `FETCH_HEAD` and `MERGE_HEAD` as plain files.
fn is_a_reference(name: &str) -> bool {
    let others = [
        "auto_merge",
        "bisect_expected_rev",
        "notes_merge_partial",
        "notes_merge_ref",
    ];
    others.contains(&name)
        || (name.ends_with("head") && !["fetch_head", "merge_head"].contains(&name))
}

/// Whether a reference is direct, or leads where git itself would have it lead. Git writes through a symbolic
/// one, even to a file that is no reference, and a fetch leaves it as it is.
pub fn is_a_plain_reference(place: &Place, path: &Path, contents: &[u8]) -> bool {
    let Some(target) = contents.trim_ascii_start().strip_prefix(b"ref:") else {
        return true;
    };
    let name = path
        .strip_prefix(&place.folder)
        .unwrap_or(path)
        .to_string_lossy();
    let folder = match &*name {
        "NOTES_MERGE_REF" => Some("refs/notes/"),
        _ if name == "HEAD" || name.starts_with(BRANCHES) => Some(BRANCHES),
        _ => (name.strip_suffix("/HEAD").and(name.strip_suffix("HEAD")))
            .filter(|it| it.starts_with("refs/remotes/")),
    };
    let target = String::from_utf8_lossy(target.trim_ascii());
    folder.is_some_and(|it| stays_in(it, &target))
}

pub fn is_a_branch(name: &str) -> bool {
    stays_in(BRANCHES, name)
}

/// Git takes a reference's name for a path, in which `..` would lead out of the folder.
fn stays_in(folder: &str, name: &str) -> bool {
    name.starts_with(folder) && !name.contains("..")
}

/// Whether it is one of the user's files that decide what git shows or checks out.
pub fn is_a_filter(made: &Made, place: &Place, path: &Path) -> bool {
    let names = ["info/attributes", "info/exclude", "info/sparse-checkout"];
    let inside = || path.strip_prefix(&place.folder).unwrap_or(path).as_os_str();
    place.slot == Slot::File
        && names.iter().any(|it| inside().eq_ignore_ascii_case(it))
        && made.is_users(place)
}

fn is_hex(name: &str, lengths: &[usize]) -> bool {
    lengths.contains(&name.len()) && name.bytes().all(|it| it.is_ascii_hexdigit())
}

fn in_objects(names: &[&str]) -> Slot {
    let last = names.last().copied().unwrap_or_default();
    let (stem, ending) = last.rsplit_once('.').unwrap_or((last, last));
    // Git pairs a pack's files by this, whatever it is. It always writes a word, a dash and a hash.
    let is_of_a_pack = stem.contains('-') && !stem.starts_with("multi-pack-index");
    match (names, ending) {
        // A push waits here until its hooks have accepted it.
        ([first, rest @ ..], _)
            if first.starts_with("tmp_objdir-") || first.starts_with("incoming-") =>
        {
            if rest.is_empty() {
                Slot::Folder
            } else {
                in_objects(rest)
            }
        }
        (["info" | "pack"] | ["info", "commit-graphs"] | ["pack", "multi-pack-index.d"], _) => {
            Slot::Folder
        }
        ([folder], _) if is_hex(folder, &[2]) => Slot::Folder,
        ([folder, name], _) if is_hex(folder, &[2]) && is_hex(name, &[38, 62]) => {
            Slot::Sealed(Sealed::Object)
        }
        (["pack", _], "pack") if is_of_a_pack => Slot::Sealed(Sealed::Pack),
        (["pack", _], "idx") if is_of_a_pack => Slot::Sealed(Sealed::PackIndex),
        (["pack", _], "rev") if is_of_a_pack => Slot::Sealed(Sealed::ReverseIndex),
        (["pack", ..], "pack" | "idx") => Slot::Nothing,
        (
            ["pack", ..],
            "rev" | "bitmap" | "midx" | "multi-pack-index" | "multi-pack-index-chain",
        )
        | (["info", ..], "graph" | "commit-graph" | "commit-graph-chain") => {
            Slot::Sealed(Sealed::Cache)
        }
        (["pack", _], "keep" | "mtimes" | "promisor")
        | (["maintenance.lock" | "schedule.lock"], _) => Slot::File,
        (["info", name], _) if name.starts_with("packs") => Slot::File,
        ([.., name], ending) if is_temporary(name, ending) => Slot::Lock,
        _ => Slot::Nothing,
    }
}

/// As git, libgit2, JGit and gitoxide name them.
fn is_temporary(name: &str, ending: &str) -> bool {
    let starts = [
        "tmp",
        ".tmp",
        "pack_git2_",
        "incoming_",
        "insert_",
        "gc_",
        "commit_",
        "bulk_fsync_",
        "bitmap-ref-tips_",
    ];
    starts.iter().any(|start| name.starts_with(start)) || ["lock", "temp", "tmp"].contains(&ending)
}

pub fn is_a_table(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    name.ends_with(".ref") && name.bytes().all(is_plain)
}

/// Whether it is a temporary file among the objects that no git can still be writing.
pub fn is_abandoned(place: &Place, path: &Path) -> bool {
    let age = || {
        path.symlink_metadata()
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .ok()
    };
    path.starts_with(place.folder.join("objects")) && age().is_some_and(|it| it > ABANDONED_AFTER)
}
