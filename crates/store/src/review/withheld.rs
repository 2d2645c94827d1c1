//! Decides which of a sandbox's changes `apply` leaves out, and why.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use fumehood_plan::rules::blob_hashes;

use super::changes::{Review, Touched};
use super::layers::{Found, MAX_PATH_BYTES};
use super::owner::Owner;
use super::version::{MAX_TEXT_BYTES, Version};
use crate::error::{Doing, Result};
use crate::tree::Tree;

/// Of the files that are left out, to find where others were moved to.
const MAX_COMPARED_BYTES: u64 = 8 << 30;

/// Of those with a removed file's name, and of the bytes that must be the same.
const MAX_NAMESAKES: usize = 64;
const COMPARED_START: u64 = 64;

fn moved_to(path: &Path) -> String {
    format!(
        "it was moved to {}, which is left out: name it to remove it",
        path.display()
    )
}

fn start_of(tree: &Tree, path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    tree.open(path)
        .ok()?
        .take(COMPARED_START)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}

impl Review<'_> {
    /// `all` are in the order of their paths, so each folder comes just before what is in it.
    pub(super) fn withhold(
        &self,
        all: &mut [Touched],
        left_out: Vec<(PathBuf, Found)>,
        named: &[PathBuf],
    ) -> Result<()> {
        self.withhold_the_barred(all)?;
        self.withhold_what_lives_on(all, &left_out, named);
        self.withhold_half_moves(all, left_out, named);
        self.withhold_what_replaces_a_folder(all)
    }

    fn withhold_the_barred(&self, all: &mut [Touched]) -> Result<()> {
        let owner = Owner::of(&self.host).doing("examine the project")?;
        let mut barred: Option<(PathBuf, String)> = None;
        for touched in all.iter_mut() {
            let (judge, path) = (self.judge()?, &touched.path);
            let of_link = match &touched.theirs {
                Some(Version::Link(target)) => {
                    judge.objection_to_link(path, &target.0, |it| self.is_new_link(it))
                }
                _ => None,
            };
            let is_other = [&touched.theirs, &touched.ours].contains(&&Some(Version::Other));
            let own = (judge.objection(path).or(of_link))
                .or(is_other.then(|| {
                    "it is a socket, a FIFO, a device, or a file that is huge or cannot be read"
                        .into()
                }))
                .or((!owner.may_change(path, |it| self.stat(it).ok()?))
                    .then(|| "another user owns it".into()))
                .or((path.as_os_str().len() >= MAX_PATH_BYTES)
                    .then(|| "its path is too long".into()));
            barred.take_if(|(folder, _)| !path.starts_with(folder));
            touched.withheld = own.or(barred.as_ref().map(|(_, why)| why.clone()));
            if barred.is_none() {
                barred = touched.withheld.clone().map(|why| (path.clone(), why));
            }
        }
        Ok(())
    }

    /// The user's untracked file may live on, changed, in one that is left out.
    fn withhold_what_lives_on(
        &self,
        all: &mut [Touched],
        left_out: &[(PathBuf, Found)],
        named: &[PathBuf],
    ) {
        let by_name = std::cell::LazyCell::new(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            left_out
                .iter()
                .for_each(|it| by_name.entry(it.0.file_name()).or_default().push(it));
            by_name
        });
        let alike = |path: &Path| {
            let all = by_name.get(&path.file_name()).into_iter().flatten();
            Vec::from_iter(all.take(MAX_NAMESAKES).copied())
        };
        let is_gone = |it: &&mut Touched| {
            it.theirs.is_none()
                && it.withheld.is_none()
                && matches!(it.ours, Some(Version::File { size: 1.., .. }))
        };
        for gone in all.iter_mut().filter(is_gone) {
            let path = &gone.path;
            if named.contains(path) || self.state.bases.contains_key(path) || self.is_tracked(path)
            {
                continue;
            }
            // SQLite moves what a log holds into its database, and removes the log.
            let database = path
                .to_str()
                .and_then(|it| it.strip_suffix("-wal"))
                .map(Path::new);
            let logged = database.and_then(|path| alike(path).into_iter().find(|it| it.0 == path));
            let moved = || {
                let start = start_of(&self.host, path)?;
                let mut others = alike(path).into_iter();
                others.find(|(other, found)| {
                    let theirs = self
                        .layers
                        .tree(found)
                        .ok()
                        .and_then(|it| start_of(it, other));
                    theirs.is_some_and(|it| it.starts_with(&start))
                        && self.stat(other).is_ok_and(|it| it.is_none())
                })
            };
            gone.withheld = logged.or_else(moved).map(|(to, _)| moved_to(to));
        }
    }

    /// Removing a file that was moved to a path which is left out would lose it, unless git has it.
    fn withhold_half_moves(
        &self,
        all: &mut [Touched],
        left_out: Vec<(PathBuf, Found)>,
        named: &[PathBuf],
    ) {
        let withheld = all.iter().filter(|it| it.withheld.is_some());
        let withheld = withheld.filter_map(|it| Some((it.path.clone(), it.found?)));
        let mut by_size = HashMap::<u64, Vec<_>>::new();
        for (path, found) in withheld.chain(left_out) {
            by_size
                .entry(found.stat.stx_size)
                .or_default()
                .push((path, found));
        }
        let (mut by_hash, mut room) = (HashMap::new(), MAX_COMPARED_BYTES);
        // The hashes of those that an earlier `apply` has put in their new place.
        let mut arrived = BTreeSet::new();
        let removed = (all.iter_mut()).filter(|it| it.theirs.is_none() && it.withheld.is_none());
        for gone in removed.filter(|it| !named.contains(&it.path)) {
            let Some(Version::File {
                size: size @ 1..,
                sha256,
                ..
            }) = &gone.ours
            else {
                continue;
            };
            let alike = by_size.entry(*size).or_default();
            if (alike.is_empty() && !by_hash.contains_key(sha256)) || self.is_in_git(&gone.path) {
                continue;
            }
            while let Some((path, found)) = alike.pop_if(|_| room >= *size) {
                room -= size;
                let tree = self.layers.tree(&found);
                if let Ok(Version::File { sha256, .. }) =
                    tree.and_then(|it| Version::of(it, &path, &found.stat))
                {
                    let ours = Version::at(&self.host, &path).ok().flatten();
                    if ours.as_ref().and_then(Version::hash) == Some(&sha256) {
                        arrived.insert(sha256.clone());
                    }
                    by_hash.insert(sha256, path);
                }
            }
            // One that there was no room to read may be it.
            let to = by_hash.get(sha256).or(alike.last().map(|(path, _)| path));
            gone.withheld = to
                .filter(|_| !arrived.contains(sha256))
                .map(|to| moved_to(to));
        }
    }

    /// Whether the project's file is as git's index had it. A large one is taken not to be.
    fn is_in_git(&self, path: &Path) -> bool {
        let in_index = self.state.in_index(self.project, path);
        let entry = self.tracked().get(&in_index);
        entry.is_some_and(|(id, _)| {
            let bytes = self.host.read(path, MAX_TEXT_BYTES).ok().flatten();
            let hex = |hash: Vec<u8>| String::from_iter(hash.iter().map(|it| format!("{it:02x}")));
            bytes
                .iter()
                .flat_map(|it| blob_hashes(it))
                .any(|hash| hex(hash) == id)
        })
    }

    fn withhold_what_replaces_a_folder(&self, all: &mut [Touched]) -> Result<()> {
        // Deepest first, since a folder that stays keeps the one above it too.
        let mut removed = BTreeSet::new();
        for touched in all.iter_mut().rev().filter(|it| it.withheld.is_none()) {
            let loses_folder = touched.ours.as_ref().is_some_and(Version::is_folder)
                && !touched.theirs.as_ref().is_some_and(Version::is_folder);
            let inside = loses_folder
                .then(|| self.host.list(&touched.path))
                .transpose();
            let inside = inside
                .doing(format_args!("list {}", touched.path.display()))?
                .unwrap_or_default();
            if inside
                .iter()
                .all(|(name, _)| removed.contains(&touched.path.join(name)))
            {
                removed.extend(touched.theirs.is_none().then(|| touched.path.clone()));
            } else if touched.theirs.is_some() {
                touched.withheld =
                    Some("the project has a folder there, with files that stay".into());
            }
        }
        Ok(())
    }
}
