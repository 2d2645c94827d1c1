//! Judges a change to a repository's settings.

use std::collections::HashSet;
use std::path::Path;

use super::harmless::{self, ADDRESSES, HASH, MIRROR, REMOTES, WORKING_TREE};
use super::{address, index, pointer, refspec};
use crate::judge::Judge;
use fumehood_plan::rules::git::config::{self, Entry};
use fumehood_plan::rules::git::layout::{Kind, Place};
use fumehood_plan::rules::git::{Repository, hash_of, is_sparse, last_value};

pub const KEEPS_HASH: &str =
    "git would read the index with hashes of another length than it was judged with";

/// Whether a settings file can be removed without that.
pub fn may_go(place: &Place, path: &Path) -> bool {
    let hash = Repository::in_folder(place.folder.clone(), None).hash();
    !path.ends_with("config") || hash == hash_of(&[]) || !has_index(&place.folder)
}

/// A remote or a submodule, as in `remote.origin`.
fn owner(entry: &Entry) -> String {
    format!(
        "{}.{}",
        entry.section,
        entry.subsection.as_deref().unwrap_or_default()
    )
}

pub fn judge(
    judge: &Judge,
    path: &Path,
    place: &Place,
    old: &[u8],
    new: &[u8],
) -> Result<(), String> {
    let (old, new) = (config::parse(old)?, config::parse_strictly(new)?);
    let folder = &place.folder;
    if path.ends_with("config") && has_index(folder) && hash_of(&old) != hash_of(&new) {
        return Err(KEEPS_HASH.into());
    }
    let had_remote =
        |name: &str| (judge.rules.git.as_ref()).is_some_and(|git| git.had_remote(folder, name));
    let is_own = |entry: &&Entry| {
        judge
            .made
            .borrow()
            .addresses
            .contains(&(folder.clone(), owner(entry)))
    };
    let found = old
        .iter()
        .filter(|entry| entry.is_among(ADDRESSES) && !is_own(entry));
    let found = HashSet::<String>::from_iter(found.map(owner));
    let is_free = |entry: &Entry| {
        let is_new_address = || {
            let is_remote =
                entry.section == "remote" && entry.subsection.as_deref().is_some_and(had_remote);
            !is_remote && !found.contains(&owner(entry))
        };
        harmless::with_any_value(entry)
            || (path.ends_with("config")
                && (entry.is_among(REMOTES)
                    || ((entry.is_among(ADDRESSES) || entry.is_among(MIRROR)) && is_new_address())
                    || (entry.is_among(WORKING_TREE) && place.kind == Kind::Submodule)
                    || entry.is_among(HASH)))
    };
    let fixed =
        |entries: &[Entry]| Vec::from_iter(entries.iter().filter(|it| !is_free(it)).cloned());
    if let Some(entry) = first_difference(&fixed(&old), &fixed(&new)) {
        return Err(if entry.is_among(ADDRESSES) {
            format!(
                "it changes {}, which decides where git sends and gets code",
                entry.key()
            )
        } else {
            format!(
                "it changes {}, which is not known to be harmless outside the sandbox",
                entry.key()
            )
        });
    }
    if judge.made.borrow().is_users(place) {
        if hash_of(&old) != hash_of(&new) || storage_of(&old) != storage_of(&new) {
            return Err("git would read the objects or references in another format than they were verified in".into());
        }
        refspec::judge(&old, &new, had_remote)?;
    }

    let remotes = |entries: &[Entry]| {
        let urls = entries
            .iter()
            .filter(|entry| entry.is_among(&["remote.*.url"]));
        HashSet::<Vec<u8>>::from_iter(
            urls.filter_map(|entry| Some(entry.subsection.clone()?.into_bytes())),
        )
    };
    let (old_remotes, new_remotes) = (remotes(&old), remotes(&new));
    let kept = HashSet::<(String, &[u8])>::from_iter(
        old.iter().map(|entry| (entry.key(), &*entry.written)),
    );
    let repository = Repository::in_folder(folder.clone(), None);
    let base = repository.own_tree().unwrap_or_else(|| folder.clone());
    let mut addresses = Vec::new();
    for entry in new.iter().filter(|entry| !harmless::with_any_value(entry)) {
        let is_kept = kept.contains(&(entry.key(), &entry.written));
        let judged = if entry.is_among(REMOTES) {
            // Git takes a name that is no remote's for an address.
            let is_remote = entry.written == b"."
                || new_remotes.contains(&entry.written)
                || str::from_utf8(&entry.written).is_ok_and(had_remote);
            if is_remote || (is_kept && !old_remotes.contains(&entry.written)) {
                continue;
            }
            value(entry).and_then(|value| address::judge(judge, &base, value))
        } else if is_kept {
            continue;
        } else if entry.is_among(ADDRESSES) {
            addresses.push((folder.clone(), owner(entry)));
            address::judge_name(entry).and_then(|()| address::judge(judge, &base, value(entry)?))
        } else if entry.is_among(WORKING_TREE) {
            let tree = value(entry)
                .ok()
                .and_then(|value| pointer::fixed_path(folder, value));
            let is_tied = tree
                .filter(|tree| judge.is_in_write_grant(tree))
                .and_then(|tree| Repository::of_tree(&tree));
            is_tied
                .filter(|it| it.folder == *folder)
                .map(drop)
                .ok_or("it is not this submodule's working tree")
        } else {
            value(entry).map(drop)
        };
        judged.map_err(|why| format!("it sets {}, and {why}", entry.key()))?;
    }
    judge.made.borrow_mut().addresses.extend(addresses);
    if is_sparse(&old) && !is_sparse(&new) {
        index::warn_of_the_skipped(judge, place);
    }
    Ok(())
}

fn storage_of(settings: &[Entry]) -> &[u8] {
    last_value(settings, "extensions.refstorage").unwrap_or(b"files")
}

fn has_index(folder: &Path) -> bool {
    let mut names = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.file_name());
    names.any(|name| {
        name == "index"
            || name == "worktrees"
            || name.as_encoded_bytes().starts_with(b"sharedindex.")
    })
}

fn first_difference<'a>(old: &'a [Entry], new: &'a [Entry]) -> Option<&'a Entry> {
    let same = old
        .iter()
        .zip(new)
        .take_while(|(old, new)| old == new)
        .count();
    let longer = if old.len() > new.len() { old } else { new };
    longer.get(same)
}

/// A value that has no escapes, so that git is sure to read the same.
fn value(entry: &Entry) -> Result<&[u8], &'static str> {
    let unquoted = match entry.written.as_slice() {
        [b'"', inner @ .., b'"'] => inner,
        plain => plain,
    };
    let is_plain = unquoted == entry.value && !unquoted.iter().any(|it| b"\\\"\t".contains(it));
    is_plain
        .then_some(unquoted)
        .ok_or("its value has an escape in it")
}
