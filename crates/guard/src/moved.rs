//! Follows hidden files and nested grants when the host renames them, where there is no mount to do so.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use fumehood_plan::Plan;
use fumehood_plan::paths::{Identity, identity};
use fumehood_plan::view::Origin;

/// Something about each of several files, wherever they are.
struct Followed<T>(HashMap<Identity, T>);

impl<T: Copy> Followed<T> {
    fn of<'a>(files: impl Iterator<Item = (&'a PathBuf, Identity, T)>) -> Self {
        // An overlay gives a file a new birth time when it copies it up, but keeps its number.
        let key = |path: &Path, identity @ (device, number, _): Identity| {
            let is_on_overlay =
                rustix::fs::statfs(path).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC);
            if is_on_overlay {
                (device, number, None)
            } else {
                identity
            }
        };
        Self(
            files
                .map(|(path, identity, it)| (key(path, identity), it))
                .collect(),
        )
    }

    fn get(&self, metadata: &Metadata) -> Option<T> {
        let found @ (device, number, _) = identity(metadata);
        (self.0.get(&found))
            .or(self.0.get(&(device, number, None)))
            .copied()
    }

    /// For the nearest of a path and its first `depth` ancestors.
    fn at(&self, real: &Path, depth: usize) -> Option<T> {
        let mut ancestors = real
            .ancestors()
            .take_while(|_| !self.0.is_empty())
            .take(depth.saturating_add(1));
        ancestors.find_map(|it| self.get(&it.symlink_metadata().ok()?))
    }
}

pub struct Moved {
    /// With the labels of their rules.
    hidden: Followed<usize>,
    has_hidden_folders: bool,
    /// Whether each grant can be written. It is empty unless a read grant is inside a write grant.
    grants: Followed<bool>,
}

impl Moved {
    pub fn of(plan: &Plan) -> Self {
        let Plan { rules, view, .. } = plan;
        let hidden = (rules.masked.iter())
            .filter_map(|(path, metadata)| Some((path, identity(metadata), rules.hides(path)?)));
        let is_nested = view.nested_read_grants().next().is_some();
        let grants = (view.grants().filter(|_| is_nested)).filter_map(|(path, bind)| {
            let now = identity(&path.symlink_metadata().ok()?);
            Some((path, now, bind.origin == Origin::Write))
        });
        Self {
            hidden: Followed::of(hidden),
            has_hidden_folders: rules.masked.values().any(Metadata::is_dir),
            grants: Followed::of(grants),
        }
    }

    pub fn hides(&self, real: &Path) -> Option<usize> {
        let depth = if self.has_hidden_folders {
            usize::MAX
        } else {
            0
        };
        self.hidden.at(real, depth)
    }

    /// For a file that may have lost its name.
    pub fn hides_open(&self, file: impl AsFd) -> Option<usize> {
        let file = (!self.hidden.0.is_empty()).then(|| file.as_fd().try_clone_to_owned())?;
        self.hidden
            .get(&std::fs::File::from(file.ok()?).metadata().ok()?)
    }

    pub fn is_read_only(&self, real: &Path) -> bool {
        self.grants.at(real, usize::MAX) == Some(false)
    }
}
