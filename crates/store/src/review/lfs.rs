//! Brings back the contents that Git LFS keeps beside the commits. Each is named by its hash, so one
//! that matches its name can do the project no harm.

use std::io;
use std::path::{Path, PathBuf};

use super::changes::Review;
use super::layers::{Found, Room};
use super::state;
use super::transition::{self, Step};
use super::version::Version;
use crate::sandbox::Stored;
use crate::tree::Tree;

const OBJECTS: &str = ".git/lfs/objects";

/// The files that the project is to get. Their contents are in the store.
#[derive(Default)]
pub struct Objects {
    wanted: Vec<(PathBuf, Version)>,
    left_out: usize,
}

/// The hash that a path stands for, as in `ab/cd/abcd...`.
fn id_of(path: &Path) -> Option<&str> {
    let id = path.file_name()?.to_str().filter(|it| it.len() == 64)?;
    let place = PathBuf::from_iter([OBJECTS, id.get(..2)?, id.get(2..4)?, id]);
    (path == place).then_some(id)
}

impl Objects {
    pub fn stage(review: &Review<'_>) -> io::Result<Self> {
        let (mut objects, mut room) = (Self::default(), Room::default());
        for (path, found) in review.layers.new_files(OBJECTS.as_ref()) {
            if id_of(&path).is_none() || review.host.stat(&path).is_ok_and(|it| it.is_some()) {
                continue;
            }
            match room.fits(&found).then(|| keep(review, &path, &found)) {
                Some(Ok(version)) => objects.wanted.push((path, version)),
                Some(Err(error)) if error.kind() == io::ErrorKind::StorageFull => {
                    return Err(error);
                }
                _ => objects.left_out += 1,
            }
        }
        Ok(objects)
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Like the commits, they stay after `undo`. Returns a warning about those that the project did not get.
    pub fn give(&self, stored: &Stored, project: &Tree) -> Option<String> {
        let failed = self
            .wanted
            .iter()
            .filter(|(path, it)| put(stored, project, path, it) != Some(true));
        let count = self.left_out + failed.count();
        (count > 0).then(|| format!("{count} of Git LFS's files could not be brought back: the sandbox has the only copy"))
    }
}

/// Copies it into the store, if it matches its name.
fn keep(review: &Review<'_>, path: &Path, found: &Found) -> io::Result<Version> {
    let tree = review.layers.tree(found)?;
    let mut version = Version::of(tree, path, &found.stat)?;
    match &mut version {
        Version::File { mode, sha256, .. } if id_of(path) == Some(sha256) => {
            *mode = mode_of_git(&review.host) & 0o666
        }
        _ => return Err(io::ErrorKind::InvalidData.into()),
    }
    state::objects(review.stored).add(&version, || tree.open(path))?;
    Ok(version)
}

/// It tells whether the repository is private, or shared with a group.
fn mode_of_git(project: &Tree) -> u32 {
    let stat = project.stat(".git".as_ref()).ok().flatten();
    stat.map_or(0o700, |it| u32::from(it.stx_mode) & 0o777)
}

fn put(stored: &Stored, project: &Tree, path: &Path, file: &Version) -> Option<bool> {
    let folder = Version::Folder {
        mode: mode_of_git(project) | 0o700,
    };
    let missing = path
        .ancestors()
        .skip(1)
        .take_while(|it| project.stat(it).is_ok_and(|it| it.is_none()));
    let wanted = [(path, file)]
        .into_iter()
        .chain(missing.map(|it| (it, &folder)));
    let mut steps = Vec::from_iter(wanted.map(|(path, it)| Step {
        path,
        from: None,
        to: Some(it),
    }));
    steps.reverse();
    let taken = transition::make(project, &state::objects(stored), &steps, &mut || Ok(()));
    taken.ok()?.pop()
}
