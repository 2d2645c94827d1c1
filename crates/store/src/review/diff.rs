//! Describes what is waiting.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::changes::{Outcome, Review, Touched};
use super::patch;
use super::report::{Change, ChangeKind, Diff};
use super::risks::Risks;
use super::version::{MAX_TEXT_BYTES, Version};
use crate::error::{Doing, Result};
use crate::json::Name;
use crate::sandbox::{Busy, Stored};

/// Past this many bytes of patches, the rest are counted but not shown.
const MAX_PATCH_BYTES: usize = 64 << 20;
const MAX_COMPARED_PAIRS: usize = 400;

/// How many changes and branches would be lost with the sandbox. What it did to git's settings is neither.
pub fn pending(stored: &Stored) -> Result<usize> {
    let mut review = Review::open(stored)?;
    let touched = review.changes(&[])?.touched;
    let counts = |(place, it): &(usize, &Touched)| {
        let is_of_git = it
            .path
            .parent()
            .is_some_and(|folder| folder.starts_with(".git"));
        !is_of_git && !is_implied(it, touched.get(place + 1), &review)
    };
    Ok(touched.iter().enumerate().filter(counts).count()
        + review.new_tips().len()
        + review.stranded().len())
}

/// Whether there is anything that `apply` could bring, even if only by name.
pub fn has_any_change(stored: &Stored) -> Result<bool> {
    let mut review = Review::open(stored)?;
    let changes = review.changes(&[])?;
    Ok(!changes.touched.is_empty()
        || changes.ignored_files > 0
        || !review.new_tips().is_empty()
        || !review.stranded().is_empty())
}

/// Whether it is a folder that comes or goes with what is in it.
fn is_implied(touched: &Touched, next: Option<&Touched>, review: &Review<'_>) -> bool {
    let is_folder = |it: &Option<Version>| it.as_ref().is_some_and(Version::is_folder);
    let is_filled = || {
        review
            .host
            .list(&touched.path)
            .is_ok_and(|it| !it.is_empty())
    };
    match (&touched.base, &touched.theirs) {
        (old, Some(Version::Folder { mode }))
            if old.is_none() || (*old == touched.theirs && touched.ours.is_none()) =>
        {
            mode & 0o002 == 0 && next.is_some_and(|it| it.path.starts_with(&touched.path))
        }
        (old, None) => is_folder(old) && !touched.path.ends_with(".git") && is_filled(),
        _ => false,
    }
}

/// Call [`fetch`](super::fetch) first. With no `named` paths, all but what is ignored.
pub fn diff(busy: &Busy, named: &[PathBuf]) -> Result<Diff> {
    let mut review = Review::open_to_judge(&busy.stored)?;
    let found = review.changes(named)?;
    let mut diff = Diff {
        commits: review.new_commits()?,
        ignored_files: found.ignored_files,
        ignored_bytes: found.ignored_bytes,
        warnings: Vec::from_iter(found.warning()),
        ..Diff::default()
    };
    let is_unknown = |path: &&PathBuf| {
        review.host.stat(path).is_ok_and(|it| it.is_none())
            && !found.touched.iter().any(|it| it.path.starts_with(path))
    };
    let unknown = named.iter().filter(is_unknown);
    diff.warnings.extend(unknown.map(|it| {
        format!(
            "the project has no {}, and no change there waits",
            it.display()
        )
    }));
    let all = found.touched.iter().enumerate();
    let shown = all.filter(|(place, it)| !is_implied(it, found.touched.get(place + 1), &review));
    let shown = Vec::from_iter(shown.map(|(_, it)| it));
    let (risks, renames, mut room) = (Risks::new(), renames(&review, &shown), MAX_PATCH_BYTES);
    let sources = std::collections::BTreeSet::from_iter(renames.values().map(|it| &it.path));
    let mut unshown = HashSet::new();
    for new in shown.iter().filter(|it| !sources.contains(&it.path)) {
        let mut change = describe(&review, renames.get(&*new.path).unwrap_or(new), new, &risks)?;
        // A script still runs with a NUL byte in it, or with megabytes of padding.
        let is_unread = change.is_binary && matches!(new.theirs, Some(Version::File { .. }));
        unshown.extend((is_unread || change.patch.len() > room).then(|| new.path.clone()));
        match room.checked_sub(change.patch.len()) {
            Some(left) => room = left,
            None => (change.patch, change.is_binary) = (String::new(), true),
        }
        diff.changes.push(change);
    }
    diff.changes.sort_by_key(|it| it.runs_on_host.is_none());
    if named.is_empty() {
        review.state.seen.clear();
        match only_committed(&mut review, &found.touched, &risks) {
            Ok(shown) => (review.state.seen_tip, diff.only_committed) = shown,
            Err(error) => diff.warnings.push(error.to_string()),
        }
    }
    diff.warnings.extend(review.stranded());
    let seen = found
        .touched
        .into_iter()
        .filter(|it| !unshown.contains(&it.path));
    review
        .state
        .seen
        .extend(seen.map(|it| (it.path, it.theirs)));
    // On a full disk there is still a diff to show.
    diff.warnings.extend(
        review
            .state
            .save(&busy.stored, false)
            .err()
            .map(|it| it.to_string()),
    );
    Ok(diff)
}

/// The commit that the user's branch would move to, and each of its changes that is not also one in `all`.
fn only_committed(
    review: &mut Review<'_>,
    all: &[Touched],
    risks: &Risks,
) -> Result<(Option<String>, Vec<Change>)> {
    let tips = review.fetched_tips()?;
    let Some(Some(Ok(forward))) = (!tips.is_empty())
        .then(|| review.plan_move(&tips))
        .transpose()?
    else {
        return Ok((None, Vec::new()));
    };
    let moved = review.quarantine().and_then(|git| forward.contents(&git));
    let mut changes = Vec::new();
    for (path, sides) in moved.doing("read the sandbox's commits")? {
        let [before, after] = sides.each_ref().map(|side| {
            side.as_ref().map(|(mode, bytes)| match mode {
                0o120_000 => Version::Link(Name(OsStr::from_bytes(bytes).into())),
                _ => Version::of_bytes(mode & 0o777, bytes),
            })
        });
        let place = all.binary_search_by(|it| it.path.cmp(&path)).ok();
        let as_git_sees = |it: &Option<Version>| match it.clone()? {
            Version::File { mode, size, sha256 } => Some(Version::File {
                mode: mode & 0o100,
                size,
                sha256,
            }),
            other => Some(other).filter(|it| !it.is_folder()),
        };
        // A file's patch leaves out what the user had not committed, so it must start where the branch does.
        let is_same = |file: &Touched| {
            let kind = |it: &Option<Version>| it.as_ref().map(|it| it.mode() & 0o170_100);
            // Git changes the line ends of a file that the user has with other ones than the branch does.
            let has_same_lines = || {
                let texts = [review.old_bytes(file), review.new_bytes(file)];
                let is_converted = as_git_sees(&file.base) != as_git_sees(&before);
                is_converted
                    && [&before, &after]
                        .iter()
                        .all(|it| matches!(it, Some(Version::File { .. })))
                    && texts.into_iter().zip(&sides).all(|(text, side)| {
                        (text.zip(side.as_ref())).is_some_and(|(text, (_, stored))| {
                            patch::is_text(&text) && patch::with_line_feeds(&text) == *stored
                        })
                    })
            };
            let (shown, committed) = ([&file.base, &file.theirs], [&before, &after]);
            shown.map(as_git_sees) == committed.map(as_git_sees)
                || (shown.map(kind) == committed.map(kind) && has_same_lines())
        };
        if place.and_then(|it| all.get(it)).is_some_and(is_same) {
            continue;
        }
        let [old, new] = sides.map(|it| it.map(|(_, bytes)| bytes).unwrap_or_default());
        let is_text = [&old, &new]
            .iter()
            .all(|it| it.len() as u64 <= MAX_TEXT_BYTES && patch::is_text(it));
        let patch = if is_text {
            patch::between(&old, &new)
        } else {
            Default::default()
        };
        changes.push(Change {
            from: None,
            kind: kind_between(before.as_ref(), after.as_ref()),
            old_mode: before.as_ref().map(Version::mode),
            new_mode: after.as_ref().map(Version::mode),
            is_binary: !is_text,
            insertions: patch.insertions,
            deletions: patch.deletions,
            patch: patch.hunks,
            has_escapes: patch.has_escapes,
            runs_on_host: risks
                .of(&path, before.as_ref(), after.as_ref())
                .map(Into::into),
            withheld: None,
            is_conflict: false,
            path,
        });
    }
    let is_read = |it: &Change| !it.is_binary || it.new_mode.is_none();
    Ok((changes.iter().all(is_read).then_some(forward.to), changes))
}

fn kind_between(before: Option<&Version>, after: Option<&Version>) -> ChangeKind {
    match (before, after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        _ => ChangeKind::Modified,
    }
}

/// The deleted file that each added one was, where that can be told.
fn renames<'a>(review: &Review<'_>, all: &[&'a Touched]) -> BTreeMap<&'a Path, &'a Touched> {
    let is_filled = |it: &Option<Version>| matches!(it, Some(Version::File { size: 1.., .. }));
    let allowed = || all.iter().copied().filter(|it| it.withheld.is_none());
    let mut gone = HashMap::<_, Vec<_>>::new();
    for old in allowed()
        .rev()
        .filter(|it| it.theirs.is_none() && is_filled(&it.base))
    {
        gone.entry(old.base.as_ref().and_then(Version::hash))
            .or_default()
            .push(old);
    }
    let (mut renames, mut unmatched) = (BTreeMap::new(), Vec::new());
    for new in allowed().filter(|it| it.base.is_none() && is_filled(&it.theirs)) {
        match gone
            .get_mut(&new.theirs.as_ref().and_then(Version::hash))
            .and_then(Vec::pop)
        {
            Some(old) => drop(renames.insert(&*new.path, old)),
            None => unmatched.push(new),
        }
    }
    let mut gone = Vec::from_iter(gone.into_values().flatten());
    gone.sort_by_key(|it| &it.path);
    if gone.len() * unmatched.len() <= MAX_COMPARED_PAIRS {
        for new in unmatched {
            let is_alike = |old: &&Touched| {
                let both = review.old_bytes(old).zip(review.new_bytes(new));
                both.is_some_and(|(old, new)| patch::are_alike(&old, &new))
            };
            renames.extend(
                gone.iter()
                    .position(is_alike)
                    .map(|place| (&*new.path, gone.remove(place))),
            );
        }
    }
    renames
}

fn describe(review: &Review<'_>, old: &Touched, new: &Touched, risks: &Risks) -> Result<Change> {
    let (judge, before, after) = (review.judge()?, old.base.as_ref(), new.theirs.as_ref());
    let is_hidden = judge.hides(&new.path);
    let has_same_bytes = before
        .and_then(Version::hash)
        .is_some_and(|it| Some(it) == after.and_then(Version::hash));
    let texts = match is_hidden || has_same_bytes {
        true => Some(Default::default()),
        false => review.old_bytes(old).zip(review.new_bytes(new)),
    };
    let texts = texts.filter(|(old, new)| patch::is_text(old) && patch::is_text(new));
    let patch = texts
        .as_ref()
        .map(|(old, new)| patch::between(old, new))
        .unwrap_or_default();
    let is_renamed = old.path != new.path;
    let protected = judge.objection(&new.path).filter(|_| !is_hidden);
    Ok(Change {
        path: new.path.clone(),
        from: is_renamed.then(|| old.path.clone()),
        kind: if is_renamed {
            ChangeKind::Renamed
        } else {
            kind_between(before, after)
        },
        old_mode: before.map(Version::mode),
        new_mode: after.map(Version::mode),
        is_binary: texts.is_none(),
        insertions: patch.insertions,
        deletions: patch.deletions,
        patch: patch.hunks,
        has_escapes: patch.has_escapes,
        runs_on_host: protected.or(risks.of(&new.path, before, after).map(Into::into)),
        withheld: new.withheld.clone(),
        is_conflict: new.withheld.is_none()
            && [old, new]
                .iter()
                .any(|it| matches!(it.outcome, Outcome::Conflict)),
    })
}
