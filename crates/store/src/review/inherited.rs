//! A fork's bases count on its parent's last `apply`, which the parent can still undo.
//!
//! The two share one file by a hard link, and `undo` adds to it the paths that it has restored. So `undo`
//! needs no fork's lock, and the file reaches forks of forks and outlasts the parent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::restored::Moment;
use super::version::Version;
use crate::json::Name;
use crate::sandbox::Stored;

/// The base of each path that has been applied. `None` is an absent one.
pub type Bases = BTreeMap<PathBuf, Option<Version>>;

/// An ancestor's `apply`, known by when it began.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inherited {
    pub began: Moment,
    pub entries: Vec<Rebased>,
}

/// As in the journal's entry for the path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rebased {
    pub path: Name,
    pub old_base: Option<Vec<Version>>,
    pub new_base: Option<Version>,
    /// The version that the `apply` replaced, if the user had tried it. It is empty for an absent one.
    #[serde(default)]
    pub agreed: Option<Vec<Version>>,
}

pub fn restore_base(bases: &mut Bases, path: &Name, old_base: Option<&[Version]>) {
    match old_base {
        Some(base) => bases.insert(path.0.clone(), base.first().cloned()),
        None => bases.remove(&path.0),
    };
}

fn shared(stored: &Stored, (seconds, nanoseconds): Moment) -> PathBuf {
    stored
        .review()
        .join(format!("undone-{seconds}-{nanoseconds}"))
}

pub fn share(parent: &Stored, fork: &Stored, began: Moment) -> io::Result<()> {
    let [from, to] = [parent, fork].map(|it| shared(it, began));
    if from.exists() {
        return Ok(());
    }
    File::create(&from).and_then(|_| fs::hard_link(&from, to))
}

/// It can be repeated.
pub fn tell_forks(stored: &Stored, began: Moment, restored: &[&Name]) -> io::Result<()> {
    let mut file = match File::options().append(true).open(shared(stored, began)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    // On a line of its own, since an earlier try may have been cut short.
    file.write_all(&[&b"\n"[..], &serde_json::to_vec(restored)?].concat())?;
    file.sync_all()
}

fn undone(file: &Path) -> BTreeSet<Name> {
    let bytes = fs::read(file).unwrap_or_default();
    let lines = bytes.split(|it| *it == b'\n');
    lines
        .filter_map(|it| serde_json::from_slice::<Vec<Name>>(it).ok())
        .flatten()
        .collect()
}

/// Takes back the bases that came from an `apply` which has been undone since.
pub fn catch_up(
    stored: &Stored,
    inherited: &mut Vec<Inherited>,
    bases: &mut Bases,
    agreed: &mut Bases,
) {
    for apply in inherited.iter_mut().rev() {
        let undone = undone(&shared(stored, apply.began));
        for entry in apply.entries.extract_if(.., |it| undone.contains(&it.path)) {
            if bases.get(&entry.path.0) == Some(&entry.new_base) {
                restore_base(bases, &entry.path, entry.old_base.as_deref());
                let tried = entry.agreed.map(|it| it.into_iter().next());
                agreed.extend(tried.map(|it| (entry.path.0, it)));
            }
        }
    }
    inherited.retain(|it| !it.entries.is_empty());
}
