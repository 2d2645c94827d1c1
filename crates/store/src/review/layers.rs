//! Reads a private copy as the sandbox sees it, without mounting it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use fumehood_plan::storage::PROJECT;
use rustix::fs::Statx;

use super::git::STASHES;
use super::manifest::Manifest;
use crate::error::{Doing, Result};
use crate::sandbox::Stored;
use crate::tree::{Tree, is_whiteout, kind_of};

/// A folder with a longer path is withheld whole.
pub const MAX_PATH_BYTES: usize = 3000;
/// Holes and hard links cost a sandbox no disk, and would cost the host as much as they seem to hold.
const MAX_UNCOUNTED_BYTES: u64 = 1 << 30;
/// What is looked at in the repository's own folder.
const OF_GIT: [&str; 5] = ["HEAD", "config", "hooks", "packed-refs", "refs"];

pub struct Layers {
    /// Newest first.
    trees: Vec<Tree>,
    /// Only a plain copy has one. The project then shows nowhere through it.
    pub manifest: Option<Manifest>,
}

/// What the sandbox has at a path.
#[derive(Clone, Copy)]
pub struct Found {
    pub layer: usize,
    pub stat: Statx,
}

/// Counts the holes and the further names of the files that are to be copied out.
#[derive(Default)]
pub struct Room {
    used: u64,
    inodes: HashSet<(usize, u64)>,
}

impl Room {
    pub fn fits(&mut self, Found { layer, stat }: &Found) -> bool {
        let is_first_name = self.inodes.insert((*layer, stat.stx_ino));
        let counted = stat
            .stx_blocks
            .saturating_mul(512 * u64::from(is_first_name));
        let used = self
            .used
            .saturating_add(stat.stx_size.saturating_sub(counted));
        (used <= MAX_UNCOUNTED_BYTES)
            .then(|| self.used = used)
            .is_some()
    }
}

/// The layers that make up a folder.
#[derive(Clone, Default)]
struct Stack {
    layers: Vec<usize>,
    hides_the_project: bool,
}

impl Layers {
    pub fn open(stored: &Stored) -> Result<Self> {
        let layers = [stored.top()].into_iter().chain(stored.frozen());
        let folders = stored.plain_copy().map_or_else(
            || layers.map(|it| it.join(PROJECT)).collect(),
            |it| vec![it],
        );
        let trees = folders
            .iter()
            .map(|it| Tree::in_store(it))
            .collect::<io::Result<_>>();
        Ok(Self {
            trees: trees.doing("open the private copy")?,
            manifest: Manifest::read(stored)?,
        })
    }

    pub fn tree(&self, found: &Found) -> io::Result<&Tree> {
        self.trees
            .get(found.layer)
            .ok_or(io::ErrorKind::NotFound.into())
    }

    /// Whether it is as the copy began.
    pub fn is_untouched(&self, path: &Path, found: &Found) -> bool {
        match &self.manifest {
            Some(manifest) => manifest.is_copy(path, &found.stat),
            None => found.layer + 1 == self.trees.len(),
        }
    }

    /// The newest entry at a path, or else at the nearest one above it. It may be a whiteout.
    pub fn nearest<'a>(&self, path: &'a Path) -> Option<(&'a Path, Statx)> {
        let newest = |path| self.trees.iter().find_map(|it| it.stat(path).ok()?);
        path.ancestors().find_map(|it| Some((it, newest(it)?)))
    }

    /// The newest entry of each name, with its stack if it is a folder.
    fn entries(
        &self,
        folder: &Path,
        stack: &Stack,
    ) -> io::Result<BTreeMap<OsString, (Found, Stack)>> {
        self.newest(folder, stack, |tree| tree.list(folder))
    }

    /// The same for the names that `list` gives.
    fn newest(
        &self,
        folder: &Path,
        stack: &Stack,
        list: impl Fn(&Tree) -> io::Result<Vec<(OsString, Statx)>>,
    ) -> io::Result<BTreeMap<OsString, (Found, Stack)>> {
        let mut entries = BTreeMap::<_, (Found, Stack)>::new();
        for (layer, tree) in self
            .trees
            .iter()
            .enumerate()
            .filter(|(it, _)| stack.layers.contains(it))
        {
            for (name, stat) in list(tree)? {
                let path = folder.join(&name);
                let (_, own) = entries
                    .entry(name)
                    .or_insert((Found { layer, stat }, Stack::default()));
                if !own.hides_the_project {
                    own.layers.extend(kind_of(&stat).is_dir().then_some(layer));
                    let is_layered = self.manifest.is_none();
                    own.hides_the_project =
                        !kind_of(&stat).is_dir() || (is_layered && tree.is_opaque(&path)?);
                }
            }
        }
        Ok(entries)
    }

    /// What the layers have at a path. Its stack is empty unless it is a folder.
    fn find(&self, path: &Path) -> Option<(Found, Stack)> {
        let (mut folder, mut last) = (PathBuf::new(), None::<(Found, Stack)>);
        for name in path {
            let stack = last.map_or_else(|| self.whole_stack(), |(_, stack)| stack);
            let only = |tree: &Tree| {
                Ok(Vec::from_iter(
                    tree.stat(&folder.join(name))?.map(|it| (name.into(), it)),
                ))
            };
            last = Some(self.newest(&folder, &stack, only).ok()?.remove(name)?);
            folder.push(name);
        }
        last
    }

    fn whole_stack(&self) -> Stack {
        Stack {
            layers: Vec::from_iter(0..self.trees.len()),
            hides_the_project: false,
        }
    }

    /// What the layers have in a folder that [`Self::walk`] may have passed over.
    pub fn list(&self, folder: &Path) -> Vec<(PathBuf, Found)> {
        let entries = self
            .find(folder)
            .and_then(|(_, stack)| self.entries(folder, &stack).ok());
        Vec::from_iter(
            entries
                .into_iter()
                .flatten()
                .map(|(name, (found, _))| (folder.join(name), found)),
        )
    }

    /// The files that the sandbox has made or changed at such a path, or beneath it.
    pub fn new_files(&self, path: &Path) -> impl Iterator<Item = (PathBuf, Found)> + use<'_> {
        let mut pending = Vec::from_iter(self.find(path).map(|it| (path.to_owned(), it)));
        let all = std::iter::from_fn(move || {
            let (path, (found, stack)) = pending.pop()?;
            let entries =
                (path.as_os_str().len() < MAX_PATH_BYTES).then(|| self.entries(&path, &stack).ok());
            pending.extend(
                entries
                    .flatten()
                    .into_iter()
                    .flatten()
                    .map(|(name, it)| (path.join(name), it)),
            );
            Some((path, found))
        });
        all.filter(|(path, found)| {
            kind_of(&found.stat).is_file() && !self.is_untouched(path, found)
        })
    }

    /// Every path that the layers have, and as `None` every one of the project's that they take away.
    pub fn walk(&self, host: &Tree, beneath: &str) -> Result<BTreeMap<PathBuf, Option<Found>>> {
        let is_looked_at = |path: &Path| path.starts_with(beneath) && is_looked_at(path);
        let (mut all, mut pending) = (BTreeMap::new(), vec![(PathBuf::new(), self.whole_stack())]);
        while let Some((folder, stack)) = pending.pop() {
            let listing = format_args!("list {} in the private copy", folder.display());
            let mut entries = self.entries(&folder, &stack).doing(listing)?;
            entries.retain(|name, _| is_looked_at(&folder.join(name)));
            if stack.hides_the_project {
                let listed = host
                    .stat(&folder)
                    .ok()
                    .flatten()
                    .filter(|it| kind_of(it).is_dir());
                let listed = listed.map(|_| host.list(&folder)).transpose();
                for (name, stat) in listed
                    .doing(format_args!("list {}", folder.display()))?
                    .unwrap_or_default()
                {
                    let path = folder.join(&name);
                    if !entries.contains_key(&name) && is_looked_at(&path) {
                        let is_entered = kind_of(&stat).is_dir() && name != ".git";
                        let gone = Stack {
                            layers: Vec::new(),
                            hides_the_project: true,
                        };
                        pending.extend(is_entered.then(|| (path.clone(), gone)));
                        all.insert(path, None);
                    }
                }
            }
            for (name, (found, mut own)) in entries {
                let path = folder.join(&name);
                own.hides_the_project |= stack.hides_the_project;
                let is_own_repository =
                    folder.as_os_str().is_empty() && kind_of(&found.stat).is_dir();
                let is_entered = path.as_os_str().len() < MAX_PATH_BYTES
                    && (name != ".git" || is_own_repository);
                // A file in a folder's place takes away all that was in it.
                let may_hold = kind_of(&found.stat).is_dir() || self.manifest.is_none();
                pending.extend((is_entered && may_hold).then(|| (path.clone(), own)));
                all.insert(path, Some(found).filter(|it| !is_whiteout(&it.stat)));
            }
        }
        for path in self
            .manifest
            .iter()
            .flat_map(Manifest::paths)
            .filter(|it| is_looked_at(it))
        {
            let mut above = path.ancestors().skip(1);
            if above.all(|it| !it.ends_with(".git") || it == Path::new(".git")) {
                all.entry(path.clone()).or_insert(None);
            }
        }
        Ok(all)
    }
}

fn is_looked_at(path: &Path) -> bool {
    let within = path
        .strip_prefix(".git")
        .ok()
        .and_then(|rest| rest.iter().next());
    within.is_none_or(|name| OF_GIT.iter().any(|it| name == *it))
        || Path::new(STASHES).starts_with(path)
}
