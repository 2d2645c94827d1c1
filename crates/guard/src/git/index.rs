//! Judges a new index, and says when it has left a protected file behind or hides a change.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_index::Entry;
use gix_index::entry::{Flags, Mode};

use super::difference::Difference;
use super::{pack, racy};
use crate::event::Event;
use crate::judge::Judge;
use crate::walk::any_beneath;
use fumehood_plan::rules;
use fumehood_plan::rules::git::index::{self, Whole};
use fumehood_plan::rules::git::layout::Place;
use fumehood_plan::rules::git::stale::UNWATCHED;
use fumehood_plan::rules::git::{MAX_INDEX_BYTES, MAX_SETTINGS_BYTES, Repository, read_file};

/// Git does not check a shared index's name, so another could take the place of one that an index was judged with.
pub fn judge_shared(path: &Path, place: &Place, bytes: &[u8]) -> Result<(), String> {
    let hash = Repository::in_folder(place.folder.clone(), None).hash();
    index::read_strictly(bytes, hash)?;
    let checksum =
        pack::verify_checksum(hash, std::io::Cursor::new(bytes)).map_err(|it| it.to_string())?;
    (path.ends_with(format!("sharedindex.{checksum}")))
        .then_some(())
        .ok_or("a shared index is named by its checksum".into())
}

/// What to store in the place of an index.
pub struct Admitted {
    pub bytes: Vec<u8>,
    /// In seconds since 1970.
    pub latest_date: Option<i64>,
}

/// `old` comes with its date.
pub fn admit(
    judge: &Judge,
    place: &Place,
    old: Option<(&[u8], i64)>,
    bytes: &[u8],
) -> Result<Admitted, String> {
    if let Some((_, date)) = old.filter(|(old, _)| *old == bytes) {
        return Ok(Admitted {
            bytes: bytes.into(),
            latest_date: Some(date),
        });
    }
    let repository = Repository::in_folder(place.folder.clone(), None);
    let hash = repository.hash();
    let new = Whole::of(index::read_strictly(bytes, hash)?, bytes, &repository);
    let new = new.ok_or("its shared index cannot be read")?;
    let old = old.and_then(|(old, date)| {
        Some((Whole::of(index::read(old, hash)?, old, &repository)?, date))
    });
    let old = old.as_ref().map(|(old, date)| (old, *date));
    let difference = Difference::between(old, &new);
    judge_changes(judge, &repository, &difference)?;
    let is_users = judge.made.borrow().is_users(place);
    let dating = is_users.then(|| {
        let tree = repository.own_tree().unwrap_or_default();
        let masked = (judge.rules.masked.keys())
            .filter_map(|it| Some(it.strip_prefix(&tree).ok()?.as_os_str().as_bytes()));
        racy::date(old, &difference, &masked.collect())
    });
    if dating.as_ref().is_some_and(|it| it.is_too_late) {
        judge.report(Event::Trusted);
    }
    Ok(Admitted {
        bytes: index::without_caches(bytes, hash)?,
        latest_date: dating.and_then(|it| it.latest),
    })
}

fn judge_changes(
    judge: &Judge,
    repository: &Repository,
    difference: &Difference<'_>,
) -> Result<(), String> {
    let Some(tree) = repository.own_tree() else {
        return Ok(());
    };
    let is_sparse = std::cell::LazyCell::new(|| repository.is_sparse());
    for change in changes(difference) {
        let file = tree.join(OsStr::from_bytes(change.path));
        judge_hidden(judge, &file, &change)?;
        let is_a_file = change.new.is_some_and(|it| it.mode != Mode::COMMIT);
        if is_a_file
            && file.symlink_metadata().is_ok_and(|it| it.is_dir())
            && may_hold_the_ruled(judge, &file)
        {
            return Err("it has a file in the place of a folder with a hidden or protected file, which git would remove".into());
        }
        // `git add` of a file that the user made is no surprise.
        let is_users = || change.is_added && change.new.is_some_and(|it| is_as_on_disk(it, &file));
        if judge.is_ruled(&file) && !is_users() {
            judge.report(Event::Staged {
                tree: tree.clone().into(),
                path: OsStr::from_bytes(change.path).into(),
            });
        }
        // In a sparse checkout, git looks at any file that is there after all.
        let set = change.set_flags & UNWATCHED;
        if !set.is_empty() && (set != Flags::SKIP_WORKTREE || !*is_sparse) {
            judge.report(Event::Unwatched { path: file.into() });
        }
    }
    Ok(())
}

/// Once a checkout is no longer sparse, git stops looking at the files that it had left out.
pub fn warn_of_the_skipped(judge: &Judge, place: &Place) -> Option<()> {
    let repository = Repository::in_folder(place.folder.clone(), None);
    let bytes = read_file(&place.folder.join("index"), MAX_INDEX_BYTES).ok()?;
    let whole = Whole::of(index::read(&bytes, repository.hash())?, &bytes, &repository)?;
    let tree = repository.own_tree()?;
    for (path, _) in whole
        .entries()
        .filter(|(_, it)| it.flags.contains(Flags::SKIP_WORKTREE))
    {
        let path = tree.join(OsStr::from_bytes(path)).into();
        judge.report(Event::Unwatched { path });
    }
    Some(())
}

/// A folder that cannot be listed may.
fn may_hold_the_ruled(judge: &Judge, top: &Path) -> bool {
    any_beneath(top, |path, _| judge.is_ruled(path)).unwrap_or(true)
}

fn judge_hidden(judge: &Judge, file: &Path, change: &Change<'_>) -> Result<(), String> {
    if judge.hides(file).is_none() {
        return Ok(());
    }
    let untracked = &mut judge.made.borrow_mut().untracked;
    let Some(entry) = change.new else {
        untracked.insert(file.into());
        return Ok(());
    };
    let masked = (judge.rules.masked.get(file)).filter(|_| judge.rules.opens(file));
    if masked.is_some_and(|it| rules::is_blob_of_mask(entry.id.as_bytes(), it)) {
        return Err("it would hold a masked file's blank lines, which a checkout would write over the real file".into());
    }
    if change.is_added && !untracked.contains(file) {
        return Err("it would track a hidden file, which git would then overwrite, or store where a command can read it; if HEAD has the file, run `git reset` outside".into());
    }
    Ok(())
}

fn is_as_on_disk(entry: &Entry, file: &Path) -> bool {
    let contents = match (entry.mode, file.read_link()) {
        (Mode::COMMIT, _) => return file.is_dir(),
        (Mode::SYMLINK, target) => target.map(|it| it.into_os_string().into_encoded_bytes()),
        (_, Ok(_)) => return false,
        _ => read_file(file, MAX_SETTINGS_BYTES),
    };
    !entry.flags.contains(Flags::INTENT_TO_ADD)
        && contents.is_ok_and(|it| rules::blob_hashes(&it).any(|id| id == entry.id.as_bytes()))
}

struct Change<'a> {
    path: &'a [u8],
    /// `None` if it is removed.
    new: Option<&'a Entry>,
    /// The path was not tracked, at any stage.
    is_added: bool,
    set_flags: Flags,
}

fn changes<'a>(Difference { old, new }: &Difference<'a>) -> Vec<Change<'a>> {
    let flags = |entry: &Entry| entry.flags & (UNWATCHED | Flags::INTENT_TO_ADD);
    let facts = |entry: &Entry| (entry.id, entry.mode, flags(entry));
    let keyed = old.iter().copied();
    let mut before =
        HashMap::<_, _>::from_iter(keyed.map(|(path, it)| ((path, it.stage_raw()), it)));
    let mut changes = Vec::from_iter(new.iter().filter_map(|&(path, entry)| {
        let was = before.remove(&(path, entry.stage_raw()));
        (was.map(facts) != Some(facts(entry))).then(|| Change {
            path,
            new: Some(entry),
            is_added: was.is_none(),
            set_flags: flags(entry) - was.map_or(Flags::empty(), flags),
        })
    }));
    let left = HashSet::<&[u8]>::from_iter(before.into_keys().map(|(path, _)| path));
    (changes.iter_mut()).for_each(|it| it.is_added &= !left.contains(it.path));
    changes.extend(left.into_iter().map(|path| Change {
        path,
        new: None,
        is_added: false,
        set_flags: Flags::empty(),
    }));
    changes
}
