//! Tells whether a path is in a git folder. It looks at the files as they are at that moment, since
//! the command, another run or the user can make a repository at any time.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::layout::{self, Kind, Place, Slot, has_head};
use super::repository::Repository;
use crate::paths::is_within;

/// Places in [`Rules::labels`](crate::rules::Rules::labels).
#[derive(Debug, Clone, Copy)]
pub struct Labels {
    pub folder: usize,
    pub hooks: usize,
    pub named: usize,
}

#[derive(Debug)]
pub struct Folders {
    pub labels: Labels,
    /// The outermost write grants.
    pub roots: Vec<PathBuf>,
    pub ignores_case: bool,
    /// The git folders that were found under another name than `.git`, outermost first.
    pub(super) otherwise_named: Vec<PathBuf>,
    /// Paths that settings name from the top of a working tree. Each has the common folder of the
    /// repository whose setting it is, or `None` if it is the user's.
    pub(super) programs: Vec<(Option<PathBuf>, PathBuf)>,
    /// The common folders of the repositories whose settings were read.
    pub(super) read: BTreeSet<PathBuf>,
    /// The names of the remotes that have an address, in the same way.
    pub(super) remotes: Vec<(Option<PathBuf>, String)>,
}

/// How a path stands to one that git's settings name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    OnTheWay,
    Within,
}

pub fn is_git_folder(real: &Path) -> bool {
    real.ends_with(".git") || has_head(real)
}

pub fn is_in_git_folder(real: &Path) -> bool {
    real.iter().any(|name| name == ".git")
}

fn applies(owner: &Option<PathBuf>, common: Option<&Path>) -> bool {
    owner.is_none() || owner.as_deref() == common
}

impl Folders {
    pub fn root_of(&self, real: &Path) -> Option<&Path> {
        let mut roots = self.roots.iter().map(PathBuf::as_path);
        roots.find(|root| is_within(real, root))
    }

    pub fn place(&self, real: &Path) -> Option<Place> {
        let root = self.root_of(real)?;
        let known = (self.otherwise_named.iter()).find(|folder| is_within(real, folder));
        let mut folder = root.parent()?.to_owned();
        let names = Vec::from_iter(real.strip_prefix(&folder).ok()?);
        let mut rest = names.as_slice();
        while let Some((name, after)) = rest.split_first() {
            let is_gits = self.is_spelt(name, layout::is_gits_name);
            if is_gits && folder.starts_with(root) && has_head(&folder) {
                break;
            }
            folder.push(name);
            rest = after;
            if self.is_spelt(name, |name| name == ".git") {
                if rest.is_empty() {
                    return Some(Place {
                        folder,
                        kind: Kind::Main,
                        slot: Slot::Mark,
                    });
                }
                break;
            }
            if known.is_some_and(|known| known.as_os_str() == folder.as_os_str()) {
                break;
            }
            if rest.is_empty() {
                let is_head = *name == "HEAD" && folder.pop();
                return is_head.then_some(Place {
                    folder,
                    kind: Kind::Main,
                    slot: Slot::NewHead,
                });
            }
        }
        Some(layout::place(&folder, Kind::Main, rest))
    }

    fn is_spelt(&self, name: &OsStr, test: impl Fn(&str) -> bool) -> bool {
        name.to_str().is_some_and(|name| {
            test(name)
                || (self.ignores_case
                    && (test(&name.to_uppercase()) || test(&name.to_uppercase().to_lowercase())))
        })
    }

    /// The relative paths that would hold in a new working tree of `common`, or of a new repository.
    pub fn programs_of(&self, common: Option<&Path>) -> impl Iterator<Item = &Path> {
        let own = (self.programs.iter()).filter(move |(owner, _)| applies(owner, common));
        own.map(|(_, path)| path.as_path())
    }

    /// Covers the working trees that were made since the plan, or that its walk did not enter.
    pub fn reach_of_programs(&self, real: &Path) -> Option<Reach> {
        let root = self.root_of(real).filter(|_| !self.programs.is_empty())?;
        let trees = real
            .ancestors()
            .skip(1)
            .take_while(|tree| is_within(tree, root));
        let reach_in = |tree: &Path| {
            let rest = real.strip_prefix(tree).ok()?;
            let reach = |(owner, program): &(Option<PathBuf>, PathBuf)| {
                let mut pairs = rest.iter().zip(program);
                let is_same = |(a, b): (&OsStr, &OsStr)| {
                    a == b || (self.ignores_case && a.eq_ignore_ascii_case(b))
                };
                pairs.all(is_same).then_some(())?;
                let bare = || has_head(tree).then(|| tree.to_owned());
                let common = Repository::of_tree(tree)
                    .map(|it| it.common)
                    .or_else(bare)?;
                applies(owner, Some(&common)).then_some(())?;
                let is_within = rest.iter().count() >= program.iter().count();
                Some(if is_within {
                    Reach::Within
                } else {
                    Reach::OnTheWay
                })
            };
            self.programs.iter().filter_map(reach).max()
        };
        trees.filter_map(reach_in).max()
    }

    pub fn has_read(&self, common: &Path) -> bool {
        self.read.contains(common)
    }

    pub fn had_remote(&self, common: &Path, name: &str) -> bool {
        (self.remotes.iter()).any(|(owner, own)| own == name && applies(owner, Some(common)))
    }
}
