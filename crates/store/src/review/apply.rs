//! Decides what `apply` will do, and copies all that it needs out of the sandbox's reach.

use std::path::PathBuf;
use std::time::SystemTime;

use super::changes::{Outcome, Review, Touched};
use super::commits;
use super::journal::{self, Entry, Journal};
use super::lfs;
use super::report::Applied;
use super::restored::moment_of;
use super::state::{self, State, Tips};
use super::transition::Pause;
use super::version::Version;
use crate::error::{Doing, Error, Result};
use crate::json::Name;
use crate::sandbox::{Busy, Stored};
use crate::tree::Tree;

/// An `apply` that no longer depends on the sandbox's files.
pub struct Prepared<'a> {
    pub plan: Applied,
    stored: &'a Stored,
    state: State,
    journal: Journal,
    /// The commits to give to the project.
    tips: Tips,
    /// The same, by the reference that each is to get.
    references: Tips,
    of_lfs: lfs::Objects,
}

/// Call [`fetch`](super::fetch) first, and keep the sandbox frozen meanwhile. With no `named` paths, all but
/// what is ignored. With `force`, the sandbox's version wins a conflict.
pub fn prepare<'a>(busy: &'a Busy, named: &[PathBuf], force: bool) -> Result<Prepared<'a>> {
    let (stored, mut review) = (&busy.stored, Review::open_to_judge(&busy.stored)?);
    let changes = review.changes(named)?;
    if !named.is_empty() {
        review.note_all_that_is_moved();
    }
    let mut plan = Applied {
        ignored_files: changes.ignored_files,
        warnings: Vec::from_iter(changes.warning()),
        ..Applied::default()
    };
    if let Some(path) = named.iter().find(|it| {
        !changes
            .touched
            .iter()
            .any(|touched| touched.path.starts_with(it))
    }) {
        let problem = format!("the sandbox has no change at {}", path.display());
        return Err(Error::refused(
            problem,
            format!("see `fumehood diff {} --stat`", stored.name),
        ));
    }
    let (withheld, allowed): (Vec<_>, Vec<_>) =
        changes.touched.iter().partition(|it| it.withheld.is_some());
    let conflicts = allowed
        .iter()
        .filter(|it| matches!(it.outcome, Outcome::Conflict) && !force);
    if let conflicts @ [_, ..] = &Vec::from_iter(conflicts.map(|it| it.path.clone()))[..] {
        // What was noted of the project holds all the same.
        let _ = review.state.save(stored, false);
        return Err(Error::Conflicts(conflicts.into()));
    }
    for touched in withheld {
        let is_covered = plan
            .withheld
            .last()
            .is_some_and(|(last, _)| touched.path.starts_with(last));
        plan.withheld.extend(
            touched
                .withheld
                .clone()
                .filter(|_| !is_covered)
                .map(|why| (touched.path.clone(), why)),
        );
    }
    let mut journal = Journal::default();
    for (place, touched) in allowed.iter().enumerate() {
        let entry = stage(&review, touched)
            .doing(format_args!("keep a copy of {}", touched.path.display()))?;
        journal.entries.push(entry);
        // A folder whose own mode is to change gets its base from the journal.
        if let Some(folder) = touched.path.parent()
            && let Some((_, Version::Folder { mode })) = review.their_folder(folder)
            && allowed
                .binary_search_by(|it| it.path.as_path().cmp(folder))
                .is_err()
        {
            review.state.folder_modes.insert(folder.into(), mode);
        }
        let is_folder = [&touched.ours, &touched.theirs]
            .into_iter()
            .flatten()
            .all(Version::is_folder);
        let goes_with_the_next =
            (allowed.get(place + 1)).is_some_and(|next| next.path.starts_with(&touched.path));
        // One that still holds the user's files is not removed.
        let stays = || {
            touched.theirs.is_none()
                && (review.host.list(&touched.path)).is_ok_and(|it| !it.is_empty())
        };
        if is_folder && (goes_with_the_next || stays()) {
            continue;
        }
        let path = || touched.path.clone();
        plan.paths.push(path());
        plan.merged
            .extend(matches!(touched.outcome, Outcome::Merged(..)).then(path));
        plan.unseen
            .extend((review.state.seen.get(&touched.path) != Some(&touched.theirs)).then(path));
    }
    // An `apply` that changes nothing leaves the last one to be undone.
    if plan.paths.is_empty() {
        journal.entries.retain(|it| it.new.is_some());
        plan.paths
            .extend(journal.entries.iter().map(|it| it.path.0.clone()));
    }
    let (mut tips, current) = (review.fetched_tips()?, review.tips());
    tips.retain(|name, id| current.get(name) == Some(id));
    if review
        .new_tips()
        .keys()
        .any(|name| !tips.contains_key(name))
    {
        plan.warnings
            .push("some commits could not be brought back, or were made just now".into());
    }
    match (named.is_empty() && !tips.is_empty())
        .then(|| review.plan_move(&tips))
        .transpose()?
        .flatten()
    {
        // The user may have discarded the files too. Only the last journal could bring those back.
        Some(Ok(forward)) if journal::has_made(stored, &forward)? => {
            let mut warning =
                "your branch stays where it is, since you have moved it back".to_owned();
            // Otherwise this `apply` takes that journal's place.
            if journal.entries.is_empty() {
                let name = &stored.name;
                warning += &format!(
                    "; to have the commits again, run `fumehood undo {name}` and then apply"
                );
            }
            plan.warnings.push(warning);
        }
        Some(Ok(forward)) => {
            let is_unseen = review.state.seen_tip.as_ref() != Some(&forward.to);
            plan.unseen
                .extend(is_unseen.then(|| PathBuf::from(".git").join(&forward.branch)));
            journal.branch = Some(forward);
        }
        Some(Err(why)) => plan
            .warnings
            .push(format!("your branch stays where it is, since {why}")),
        None => {}
    }
    plan.moved_branch = journal
        .branch
        .as_ref()
        .map(|it| it.branch.trim_start_matches("refs/heads/").into());
    if journal.branch.is_none() {
        tips.retain(|name, id| review.state.given_tips.get(name) != Some(id));
    }
    plan.warnings.extend(review.stranded());
    let (references, replaced) =
        commits::references(stored, review.project, &tips, &review.state.given_tips)
            .doing("list the project's references")?;
    let of_lfs = match tips.is_empty() {
        true => lfs::Objects::default(),
        false => lfs::Objects::stage(&review).doing("keep a copy of Git LFS's files")?,
    };
    plan.warnings.extend(replaced);
    plan.references = references.keys().cloned().collect();
    Ok(Prepared {
        plan,
        stored,
        state: review.state,
        journal,
        tips,
        references,
        of_lfs,
    })
}

fn stage(review: &Review<'_>, touched: &Touched) -> std::io::Result<Entry> {
    let (objects, path) = (state::objects(review.stored), &touched.path);
    if let Some(ours) = &touched.ours {
        objects.add(ours, || review.host.open(path))?;
    }
    if let Some((theirs, found)) = touched.theirs.as_ref().zip(touched.found.as_ref()) {
        objects.add(theirs, || review.layers.tree(found)?.open(path))?;
    }
    if let Some((base, bytes)) = touched.base.as_ref().zip(touched.base_bytes.as_deref()) {
        objects.add(base, || Ok(bytes))?;
    }
    let new = match &touched.outcome {
        Outcome::Merged(merged, bytes) => objects
            .add(merged, || Ok(&bytes[..]))
            .map(|()| Some(merged.clone()))?,
        _ => touched.theirs.clone(),
    };
    let is_base_known =
        !matches!(touched.outcome, Outcome::Conflict) || touched.base != touched.ours;
    let old_base = match touched.is_base_later {
        true => review.state.bases.get(path),
        false => is_base_known.then_some(&touched.base),
    };
    let stat = review.host.stat(path)?;
    let history = stat.map(|it| review.restored.history(&review.project.join(path), &it));
    Ok(Entry {
        path: Name(path.clone()),
        old_time: history.map(|(time, _)| time),
        absences: history.map(|(_, it)| it.to_vec()).unwrap_or_default(),
        old: touched.ours.clone(),
        new,
        old_base: old_base.map(|it| Vec::from_iter(it.clone())),
        new_base: touched.theirs.clone(),
        was_agreed: review.state.agreed.get(path) == Some(&touched.ours),
    })
}

impl Prepared<'_> {
    pub fn execute(self) -> Result<Applied> {
        self.execute_with(&mut || Ok(()))
    }

    pub(super) fn execute_with(mut self, pause: Pause<'_>) -> Result<Applied> {
        let project = self.stored.record.project.clone().unwrap_or_default();
        if !self.tips.is_empty() {
            let tree = Tree::of_project(&project).doing("open the project")?;
            self.plan
                .warnings
                .extend(self.of_lfs.give(self.stored, &tree));
            commits::give(self.stored, &project, &self.references)
                .doing("give the project the sandbox's commits")?;
            self.state.given_tips.extend(self.tips);
        }
        if let Some(Err(why)) = self.journal.branch.as_ref().map(|it| it.check(&project)) {
            if why.kind() == std::io::ErrorKind::StorageFull {
                return Err(why).doing("move the branch");
            }
            self.journal.branch = None;
            self.plan.moved_branch = None;
            let why = match project.join(".git/index.lock").exists() {
                true => "another git holds .git/index.lock, or has left it behind",
                false => "you have staged other changes to the same files",
            };
            self.plan
                .warnings
                .push(format!("your branch stays where it is, since {why}"));
        }
        // First, so that the ignore rules are kept as they were before this changes any.
        self.state.save(self.stored, false)?;
        if !self.journal.entries.is_empty() || self.journal.branch.is_some() {
            self.journal.began = moment_of(SystemTime::now());
            self.journal.apply(self.stored, &mut self.state, pause)?;
        } else if !self.of_lfs.is_empty() {
            journal::tidy(self.stored)?;
        }
        Ok(self.plan)
    }
}
