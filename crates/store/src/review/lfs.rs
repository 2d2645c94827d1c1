//! Brings back the contents that Git LFS keeps beside the commits. Each is named by its hash, so one
//! that matches its name can do the project no harm.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::changes::Review;
use super::layers::{Found, Room};
use super::state;
use super::transition::{self, Step};
use super::version::Version;
use crate::error::Result;
use crate::sandbox::Stored;
use crate::tree::{Tree, kind_of};

pub const OBJECTS: &str = ".git/lfs/objects";

/// The files and folders that the project is to get. The files' contents are in the store.
#[derive(Default)]
pub struct Objects {
    wanted: BTreeMap<PathBuf, Version>,
    left_out: usize,
}

/// The hash that a path stands for, as in `ab/cd/abcd...`.
fn id_of(path: &Path) -> Option<&str> {
    let id = path.file_name()?.to_str().filter(|it| it.len() == 64)?;
    (path
        == Path::new(OBJECTS)
            .join(id.get(..2)?)
            .join(id.get(2..4)?)
            .join(id))
    .then_some(id)
}

impl Objects {
    pub fn stage(review: &Review<'_>) -> io::Result<Self> {
        let (mut objects, mut room) = (Self::default(), Room::default());
        for (path, found) in review.new_beneath(Path::new(OBJECTS)) {
            let is_object = id_of(path).is_some() && kind_of(&found.stat).is_file();
            if is_object && review.host.stat(path)?.is_none() {
                let is_kept = room.fits(found) && objects.add(review, path, found)?;
                objects.left_out += usize::from(!is_kept);
            }
        }
        Ok(objects)
    }

    fn add(&mut self, review: &Review<'_>, path: &Path, found: &Found) -> io::Result<bool> {
        let tree = review.layers.tree(found)?;
        let mut version = Version::of(tree, path, &found.stat)?;
        match &mut version {
            Version::File { mode, sha256, .. } if id_of(path) == Some(sha256) => *mode = 0o644,
            _ => return Ok(false),
        }
        state::objects(review.stored).add(&version, || tree.open(path))?;
        self.wanted.insert(path.into(), version);
        for folder in path.ancestors().skip(1).take_while(|it| *it != ".git") {
            if review.stat(folder)?.is_none() {
                self.wanted
                    .insert(folder.into(), Version::Folder { mode: 0o755 });
            }
        }
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Like the commits, they stay after `undo`. Returns a warning about those that the project did not get.
    pub fn give(&self, stored: &Stored, project: &Tree) -> Result<Option<String>> {
        let steps = self.wanted.iter().map(|(path, it)| Step {
            path,
            from: None,
            to: Some(it),
        });
        let steps = Vec::from_iter(steps);
        let taken = transition::make(project, &state::objects(stored), &steps, &mut || Ok(()))?;
        let refused = steps
            .iter()
            .zip(taken)
            .filter(|(step, is_taken)| !is_taken && id_of(step.path).is_some());
        let count = self.left_out + refused.count();
        Ok((count > 0).then(|| {
            format!("{count} of Git LFS's files could not be brought back, being too large, damaged or behind a link: the sandbox has the only copy")
        }))
    }
}
