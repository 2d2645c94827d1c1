//! Makes `apply` and `undo` whole or nothing. Every version that either needs is in the store, and the
//! journal is on the disk, before the project changes at all.

use std::fs;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::branch::Move;
use super::commits;
use super::inherited::{self, Inherited, Rebased};
use super::report::Undone;
use super::restored::{Absence, Moment, Restored, moment_of};
use super::state::{self, State};
use super::transition::{self, Pause, Step};
use super::version::{MAX_TEXT_BYTES, Version};
use crate::error::{Doing, Error, Result};
use crate::json::{self, Name};
use crate::sandbox::{Busy, Stored};
use crate::tree::Tree;

/// While this exists the project may be half changed. The next command takes it back.
const UNFINISHED: &str = "unfinished.json";
/// The journal of the last `apply`.
const FINISHED: &str = "applied.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub path: Name,
    pub old: Option<Version>,
    pub old_time: Option<Moment>,
    /// When the old version had been away since that time.
    #[serde(default)]
    pub absences: Vec<Absence>,
    pub new: Option<Version>,
    /// The base before: `None` if none was known, and empty if the path was absent.
    pub old_base: Option<Vec<Version>>,
    pub new_base: Option<Version>,
    /// Whether the old version was in [`State::agreed`].
    #[serde(default)]
    pub was_agreed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    pub entries: Vec<Entry>,
    pub branch: Option<Move>,
    /// An earlier fumehood did not record it. It then counts as before every sandbox.
    #[serde(default)]
    pub began: Moment,
}

/// That of the `apply` which `undo` would take back.
fn last(stored: &Stored) -> Result<Option<Journal>> {
    json::read(&stored.folder.join(FINISHED))
}

/// Whether the `apply` which `undo` would take back has made this move already.
pub fn has_made(stored: &Stored, forward: &Move) -> Result<bool> {
    let made = last(stored)?.and_then(|it| it.branch);
    Ok(made.is_some_and(|it| it.branch == forward.branch && it.to == forward.to))
}

/// Call it once the fork has its parent's records.
pub fn inherit_last_apply(parent: &Stored, fork: &Stored) -> Result<()> {
    let Some(Journal { entries, began, .. }) = last(parent)? else {
        return Ok(());
    };
    inherited::share(parent, fork, began).doing("copy the sandbox's records")?;
    let rebased = |it: Entry| Rebased {
        path: it.path,
        old_base: it.old_base,
        new_base: it.new_base,
        agreed: it.was_agreed.then(|| Vec::from_iter(it.old)),
    };
    let entries = entries.into_iter().map(rebased).collect();
    let mut state = State::read(fork)?;
    state.inherited.push(Inherited { began, entries });
    state.save(fork, false)
}

fn project_of(stored: &Stored) -> Result<(&Path, Tree)> {
    stored.record.check_grants()?;
    let project = stored
        .record
        .project
        .as_deref()
        .ok_or(io::ErrorKind::NotFound);
    project
        .map_err(io::Error::from)
        .and_then(|it| Ok((it, Tree::of_project(it)?)))
        .doing("open the project")
}

/// So that a loss of power cannot keep the journal's end and lose the project's files.
fn sync(folder: &Path) -> Result<()> {
    fs::File::open(folder)
        .and_then(|it| Ok(rustix::fs::syncfs(it)?))
        .doing("write to the disk")
}

impl Journal {
    fn steps(&self, is_forward: bool) -> Vec<Step<'_>> {
        let ends = self
            .entries
            .iter()
            .map(|it| (&it.path.0, it.old.as_ref(), it.new.as_ref()));
        ends.map(|(path, old, new)| match is_forward {
            true => Step {
                path,
                from: old,
                to: new,
            },
            false => Step {
                path,
                from: new,
                to: old,
            },
        })
        .collect()
    }

    /// The objects of its versions must be in the store.
    pub fn apply(&self, stored: &Stored, state: &mut State, pause: Pause<'_>) -> Result<()> {
        let (unfinished, (project, tree)) = (stored.folder.join(UNFINISHED), project_of(stored)?);
        sync(&stored.folder)?;
        pause().doing("begin")?;
        json::write(&unfinished, self, true)?;
        let mut finish = || {
            let taken = transition::make(&tree, &state::objects(stored), &self.steps(true), pause)?;
            let overtaken = self
                .entries
                .iter()
                .zip(taken)
                .filter(|(_, it)| !it)
                .map(|(it, _)| it.path.0.clone());
            if let overtaken @ [_, ..] = &Vec::from_iter(overtaken)[..] {
                return Err(Error::Conflicts(overtaken.into()));
            }
            let moved = self
                .branch
                .iter()
                .try_for_each(|it| pause().and_then(|()| it.make(project, true)));
            moved.doing("move the branch")?;
            sync(project)?;
            for Entry { path, new_base, .. } in &self.entries {
                state.bases.insert(path.0.clone(), new_base.clone());
                state.agreed.remove(&path.0);
            }
            pause().doing("record what was applied")?;
            state.save(stored, true)?;
            (pause().and_then(|()| fs::rename(&unfinished, stored.folder.join(FINISHED))))
                .doing("finish")
        };
        if let Err(error) = finish() {
            // If this fails too, the next command tries again.
            let _ = self.take_back(stored, pause);
            return Err(error);
        }
        tidy(stored)
    }

    /// Returns what was done, and the entries that could not be.
    fn take_back(&self, stored: &Stored, pause: Pause<'_>) -> Result<(Undone, Vec<Entry>)> {
        let ((project, tree), mut state) = (project_of(stored)?, State::read(stored)?);
        let taken = transition::make(&tree, &state::objects(stored), &self.steps(false), pause)?;
        let restored = self.entries.iter().zip(&taken).filter(|(_, it)| **it);
        let paths = Vec::from_iter(restored.clone().map(|(it, _)| &it.path));
        inherited::tell_forks(stored, self.began, &paths).doing("tell the sandbox's forks")?;
        let absence = [(self.began, moment_of(SystemTime::now()))];
        Restored::add(
            stored,
            restored.filter_map(|(it, _)| {
                let absences = [&it.absences[..], &absence].concat();
                Some((project.join(&it.path.0), it.old_time?, absences))
            }),
        );
        let (mut undone, mut left) = (Undone::default(), Vec::new());
        for (entry, is_taken) in self.entries.iter().zip(taken) {
            let (path, is_folder) = (
                entry.path.0.clone(),
                [&entry.old, &entry.new]
                    .into_iter()
                    .flatten()
                    .all(Version::is_folder),
            );
            if is_taken && entry.was_agreed {
                state.agreed.insert(path.clone(), entry.old.clone());
            }
            match is_taken {
                true => inherited::restore_base(
                    &mut state.bases,
                    &entry.path,
                    entry.old_base.as_deref(),
                ),
                false => left.push(entry.clone()),
            }
            if is_taken {
                &mut undone.restored
            } else {
                &mut undone.kept
            }
            .extend((!is_folder).then_some(path));
        }
        pause().doing("move the branch back")?;
        if let Some(moved) = &self.branch
            && let Err(why) = moved.make(project, false)
        {
            // The journal stays, so the next command tries again.
            if why.kind() == io::ErrorKind::StorageFull {
                return Err(why).doing("move the branch back");
            }
            undone
                .warnings
                .push(format!("{} was not moved back: {why}", moved.branch));
        }
        sync(project)?;
        state.save(stored, true)?;
        (pause().and_then(|()| fs::remove_file(stored.folder.join(UNFINISHED)))).doing("finish")?;
        Ok((undone, left))
    }
}

/// Removes the contents that neither `undo` nor a later merge could need.
pub(super) fn tidy(stored: &Stored) -> Result<()> {
    let (state, journal) = (State::read(stored)?, last(stored)?);
    let entries = || journal.iter().flat_map(|it| &it.entries);
    let inherited = state.inherited.iter().flat_map(|it| &it.entries);
    let undoable = (entries().map(|it| &it.old_base)).chain(inherited.map(|it| &it.old_base));
    let bases = state
        .bases
        .values()
        .flatten()
        .chain(undoable.flatten().flatten());
    let small =
        bases.filter(|it| matches!(it, Version::File { size, .. } if *size <= MAX_TEXT_BYTES));
    state::objects(stored).keep_only(small.chain(entries().flat_map(|it| &it.old)));
    Ok(())
}

pub fn needs_recovery(stored: &Stored) -> bool {
    stored.folder.join(UNFINISHED).exists() || commits::has_drafts(stored)
}

/// Takes back an `apply` that was cut short, or finishes an `undo`. `None` if there was neither.
pub fn recover(busy: &Busy) -> Result<Option<Undone>> {
    if commits::has_drafts(&busy.stored) {
        commits::remove_drafts(&busy.stored);
    }
    let journal = json::read::<Journal>(&busy.stored.folder.join(UNFINISHED))?;
    let recover = |journal: Journal| journal.take_back(&busy.stored, &mut || Ok(()));
    Ok(journal.map(recover).transpose()?.map(|(undone, _)| undone))
}

pub fn undo(busy: &Busy) -> Result<Undone> {
    undo_with(busy, &mut || Ok(()))
}

pub(super) fn undo_with(busy: &Busy, pause: Pause<'_>) -> Result<Undone> {
    let (stored, finished) = (&busy.stored, busy.stored.folder.join(FINISHED));
    let Some(journal) = last(stored)? else {
        let problem = format!("{} has no apply to undo", stored.name);
        return Err(Error::refused(
            problem,
            "only the last one can be undone, and only once",
        ));
    };
    project_of(stored)?;
    fs::rename(&finished, stored.folder.join(UNFINISHED)).doing("begin")?;
    let (undone, entries) = journal.take_back(stored, pause)?;
    // Once the user has moved those edits away, another `undo` can still restore these.
    if !entries.is_empty() {
        json::write(
            &finished,
            &Journal {
                entries,
                branch: None,
                began: journal.began,
            },
            true,
        )?;
    }
    tidy(stored).map(|()| undone)
}
