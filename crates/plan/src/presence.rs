//! Lets runs that share a folder find each other.
//!
//! They meet through locks on the folder itself, which leave nothing on the host. Only read locks can
//! be put on a folder, so a run sets its own and then looks for another's. The bytes that are locked
//! lie far from any that a program would use.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, OFlags};

use fumehood_sys::files;
use fumehood_sys::lock::{is_held_by_another, share};

/// A guard is making a call in this folder.
pub const BUSY: i64 = 0x6675_6d65_686f_6f00;
/// A run has this folder as a write grant.
const GRANTED: i64 = BUSY + 2;
/// A run has a write grant beneath this folder.
const ABOVE_A_GRANT: i64 = BUSY + 4;
/// A run has made a repository here, and may remove it.
pub const MAY_REMOVE: i64 = BUSY + 6;
/// A run can see this folder, and would see a store that was made beneath it.
const OVER_NO_STORE: i64 = BUSY + 8;

/// Whether a running sandbox was granted a folder above `store` before that existed.
pub fn would_be_seen(store: &Path) -> bool {
    let mut above = store.ancestors().flat_map(open);
    above.any(|folder| is_held_by_another(folder, OVER_NO_STORE).unwrap_or(false))
}

/// Keeps a store from being made in any of `grants` while the result is open. Only one that exists can be hidden.
pub fn hold_off_stores<'a>(grants: impl Iterator<Item = &'a PathBuf>) -> Vec<OwnedFd> {
    let folders = grants.flat_map(|grant| open(grant));
    folders
        .filter(|it| share(it, OVER_NO_STORE).is_ok())
        .collect()
}

fn open(folder: &Path) -> io::Result<OwnedFd> {
    files::open(CWD, folder, OFlags::RDONLY | OFlags::DIRECTORY)
}

/// A run's write grants, as later runs can find them, and the runs that were there first.
#[derive(Default)]
pub struct Presence {
    /// The supervisor keeps these open.
    marks: Vec<OwnedFd>,
    /// The run's own grants, and those of other runs inside them.
    inside: BTreeSet<PathBuf>,
    /// The grants of other runs that hold one of this run's.
    around: Vec<OwnedFd>,
}

impl Presence {
    /// Each run marks before it looks, so of any two, at least one sees the other. A folder that this
    /// user cannot open is passed over: no guard of theirs could lock it either.
    pub fn announce(grants: &[PathBuf]) -> io::Result<Self> {
        let (mut marks, mut around) = (Vec::new(), Vec::new());
        let above = grants.iter().flat_map(|grant| grant.ancestors().skip(1));
        for (folder, path) in BTreeSet::from_iter(above)
            .into_iter()
            .filter_map(|it| Some((open(it).ok()?, it)))
        {
            share(&folder, ABOVE_A_GRANT)?;
            marks.push((folder, Some(path)));
        }
        for folder in grants.iter().flat_map(|grant| open(grant)) {
            share(&folder, GRANTED)?;
            marks.push((folder, None));
        }
        for (folder, path) in &marks {
            if let Some(path) = path
                && is_held_by_another(folder, GRANTED)?
            {
                around.push(open(path)?);
            }
        }
        let (mut inside, mut pending) =
            (BTreeSet::from_iter(grants.iter().cloned()), grants.to_vec());
        while let Some(path) = pending.pop() {
            let Ok(folder) = open(&path) else { continue };
            if is_held_by_another(&folder, ABOVE_A_GRANT)? {
                let entries = fs::read_dir(&path)?.flatten();
                pending.extend(
                    entries
                        .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
                        .map(|it| it.path()),
                );
            }
            if is_held_by_another(&folder, GRANTED)? {
                inside.insert(path);
            }
        }
        Ok(Self {
            marks: marks.into_iter().map(|(folder, _)| folder).collect(),
            inside,
            around,
        })
    }

    pub fn keep(&mut self, marks: Vec<OwnedFd>) {
        self.marks.extend(marks);
    }

    /// What init must keep open.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.around.iter().map(AsFd::as_fd)
    }

    /// The folders on which this run's guard meets the others. Call it inside the walls.
    pub fn shared_folders(&self) -> io::Result<Vec<OwnedFd>> {
        let around = self.around.iter().map(OwnedFd::try_clone);
        let inside = self.inside.iter().flat_map(|folder| open(folder));
        around.chain(inside.map(Ok)).collect()
    }
}
