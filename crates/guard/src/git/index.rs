//! Judges a new index, and says when it has left a protected file behind.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_index::State;

use crate::event::Event;
use crate::judge::Judge;
use fumehood_plan::rules;
use fumehood_plan::rules::git::layout::Place;
use fumehood_plan::rules::git::{Repository, index};

pub fn judge(
    judge: &Judge,
    path: &Path,
    place: &Place,
    old: Option<&[u8]>,
    new: &[u8],
) -> Result<(), String> {
    let repository = Repository::in_folder(place.folder.clone(), None);
    let hash = repository.hash();
    let new = index::read_strictly(new, hash)?;
    let beside = || Some(place.folder.parent()?.into()).filter(|_| place.folder.ends_with(".git"));
    if let Some(tree) = beside().or_else(|| repository.named_tree())
        && path.ends_with("index")
    {
        let old = old.and_then(|old| index::read(old, hash));
        for (changed, is_added) in changes(old.as_ref(), &new) {
            let path = tree.join(OsStr::from_bytes(changed));
            let hidden = judge
                .rules
                .masked
                .get(&path)
                .filter(|_| judge.rules.opens(&path));
            let entry = hidden.and_then(|_| new.entry_by_path(changed.into()));
            if hidden
                .zip(entry)
                .is_some_and(|(hidden, it)| rules::is_blob_of_mask(it.id.as_bytes(), hidden))
            {
                return Err("it would hold a masked file's blank lines, which a checkout would write over the real file".into());
            }
            // `git add` of a file that the user made is no surprise.
            if judge.is_ruled(&path) && !(is_added && path.symlink_metadata().is_ok()) {
                judge.report(Event::Staged {
                    tree: tree.clone().into(),
                    path: OsStr::from_bytes(changed).into(),
                });
            }
        }
    }
    Ok(())
}

pub fn without_caches(place: &Place, bytes: &[u8]) -> Result<Vec<u8>, String> {
    let hash = Repository::in_folder(place.folder.clone(), None).hash();
    Ok(index::without_caches(bytes, hash)?)
}

/// The paths that differ, each with whether it is new.
fn changes<'a>(old: Option<&'a State>, new: &'a State) -> Vec<(&'a [u8], bool)> {
    let entries = |state: &'a State| {
        let entry = move |entry: &'a gix_index::Entry| (&**entry.path(state), entry.id);
        state
            .entries()
            .iter()
            .map(entry)
            .filter(|(path, _)| !path.is_empty())
    };
    let mut before = HashMap::<&[u8], _>::from_iter(old.into_iter().flat_map(entries));
    let mut changes = Vec::from_iter(entries(new).filter_map(|(path, id)| {
        let was = before.remove(path);
        (was != Some(id)).then_some((path, was.is_none()))
    }));
    changes.extend(before.into_keys().map(|path| (path, false)));
    changes
}
