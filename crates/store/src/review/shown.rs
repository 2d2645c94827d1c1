//! Keeps the user's edits that a sandbox may have built on. They show through an overlay, and are copied up
//! with their file. If the user then takes one back, only this tells it from the sandbox's own work.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fumehood_plan::storage::PROJECT;
use rustix::fs::Statx;
use sha2::{Digest, Sha256};

use super::restored::{Moment, born, changed, moment_of};
use super::state::State;
use super::version::MAX_TEXT_BYTES;
use crate::sandbox::Stored;
use crate::store::random_id;
use crate::tree::{Tree, kind_of};

/// For one command.
const MAX_BYTES: u64 = 64 << 20;

/// An empty file there says that the sandbox was shown no edit.
fn place(stored: &Stored, path: &Path) -> PathBuf {
    let name = format!("{:x}", Sha256::digest(path.as_os_str().as_bytes()));
    stored.review().join("shown").join(name)
}

pub fn read(stored: &Stored, path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(place(stored, path)).ok()?;
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    (!bytes.is_empty()).then_some(bytes)
}

/// Whether the user changed `ours` after `since`, and before `theirs` was made.
fn was_edited_before(ours: &Statx, theirs: &Statx, since: Moment) -> bool {
    let edited = changed(ours);
    since < edited && edited <= born(theirs)
}

/// Call it when a command has ended, and before the sandbox's work can reach the project. Each path is judged
/// only once: a later save renews its birth time, and by then the user's file may hold the sandbox's own work.
///
/// It needs no lock, and looks only at what git tracks. What fails leaves an older base, so that `diff` shows
/// the user's edit among the sandbox's.
pub fn keep_shown_edits(stored: &Stored) -> Option<()> {
    let (project, since) = stored.record.project.as_deref().zip(stored.record.copied)?;
    stored.plain_copy().is_none().then_some(())?;
    let top = Tree::in_store(&stored.top().join(PROJECT)).ok()?;
    let (state, host) = (State::read(stored).ok()?, Tree::of_project(project).ok()?);
    let tracked = std::cell::LazyCell::new(|| state.tracked(stored));
    let is_tracked = |path: &Path| path != ".git" && tracked.holds(&state.in_index(project, path));
    let mut room = MAX_BYTES;
    let mut shown = |path: &Path, theirs: &Statx| {
        let ours = host.stat(path).ok()??;
        (kind_of(theirs).is_file() && was_edited_before(&ours, theirs, moment_of(since)))
            .then_some(())?;
        room = room.checked_sub(ours.stx_size)?;
        host.read(path, MAX_TEXT_BYTES).ok()?
    };
    let mut keep = |path: &Path, theirs: &Statx| {
        let kept = Some(place(stored, path)).filter(|it| !it.exists())?;
        // Not the folders above it, since the sandbox may have been removed.
        let _ = fs::create_dir(kept.parent()?);
        let Some(bytes) = shown(path, theirs) else {
            return File::create_new(kept).ok().map(drop);
        };
        let draft = kept.with_file_name(random_id().ok()?);
        let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, kept));
        written.or_else(|_| fs::remove_file(draft)).ok()
    };
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for (name, theirs) in top.list(&folder).unwrap_or_default() {
            let (path, kind) = (folder.join(name), kind_of(&theirs));
            match is_tracked(&path) {
                true if kind.is_dir() => folders.push(path),
                true => drop(keep(&path, &theirs)),
                false => {}
            }
        }
    }
    Some(())
}
