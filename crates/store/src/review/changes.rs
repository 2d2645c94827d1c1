//! Finds the paths that the sandbox has changed.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use fumehood_plan::review::Judge;
use fumehood_plan::rules::git::Tracked;
use rustix::fs::Statx;

use super::dirty::Dirty;
use super::git::{self, Git};
use super::ignores::Ignores;
use super::layers::{Found, Layers, Room};
use super::restored::{Moment, Restored, moment_of};
use super::state::{State, Tips};
use super::version::Version;
use crate::error::{Doing, Error, Result};
use crate::sandbox::Stored;
use crate::tree::{Tree, kind_of};

pub struct Review<'a> {
    pub stored: &'a Stored,
    pub project: &'a Path,
    pub host: Tree,
    pub layers: Layers,
    pub state: State,
    /// All that [`Layers::walk`] found.
    touched: BTreeMap<PathBuf, Option<Found>>,
    pub since: Moment,
    pub restored: Restored,
    pub dirty: OnceCell<Dirty>,
    judge: OnceCell<Judge>,
    coming_judge: Cell<Option<JoinHandle<Result<Judge>>>>,
    stats: RefCell<HashMap<PathBuf, Option<Statx>>>,
    tracked: OnceCell<Tracked>,
}

pub enum Outcome {
    Clean,
    /// The contents are left empty if they are those of one side.
    Merged(Version, Vec<u8>),
    Conflict,
}

/// `None` is an absent path.
pub struct Touched {
    pub path: PathBuf,
    pub found: Option<Found>,
    pub theirs: Option<Version>,
    pub ours: Option<Version>,
    /// The project's own where no other is known.
    pub base: Option<Version>,
    /// The base's contents, if they came from git.
    pub base_bytes: Option<Vec<u8>>,
    /// Whether the base is a later version of the user's, which holds only while the project is as it is.
    pub is_base_later: bool,
    pub outcome: Outcome,
    pub withheld: Option<String>,
}

#[derive(Default)]
pub struct Changes {
    pub touched: Vec<Touched>,
    pub ignored_files: u64,
    pub ignored_bytes: u64,
    /// Files that the user has saved since the copy was taken, where the sandbox has removed something.
    /// It may never have seen them, and there is no other copy.
    spared: Vec<PathBuf>,
}

impl Changes {
    pub fn warning(&self) -> Option<String> {
        let (first, others) = self.spared.split_first()?;
        let more = match others.len() {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        Some(format!(
            "what you have put in the project since the sandbox was made stays, though the sandbox has removed its path: {}{more}. Name a file to remove it",
            first.display()
        ))
    }
}

fn judge_of(stored: &Stored) -> Result<Judge> {
    let project = stored.record.project.clone().unwrap_or_default();
    Ok(Judge::new(&stored.policy()?, &project)?)
}

impl<'a> Review<'a> {
    pub fn open(stored: &'a Stored) -> Result<Self> {
        Self::open_part(stored, "")
    }

    /// It knows only of what is beneath this entry of the project's top.
    pub fn open_part(stored: &'a Stored, name: &str) -> Result<Self> {
        let Some((project, since)) = stored.record.project.as_deref().zip(stored.record.copied)
        else {
            let problem = format!(
                "{} is not under review, so it has no changes that wait",
                stored.name
            );
            return Err(Error::refused(problem, "create a sandbox with --review"));
        };
        stored.record.check_grants()?;
        let (host, layers) = (
            Tree::of_project(project).doing("open the project")?,
            Layers::open(stored)?,
        );
        Ok(Self {
            touched: layers.walk(&host, name)?,
            state: State::read(stored)?,
            judge: OnceCell::new(),
            coming_judge: Cell::new(None),
            stats: RefCell::default(),
            tracked: OnceCell::new(),
            stored,
            project,
            host,
            layers,
            since: moment_of(since),
            restored: Restored::read(stored),
            dirty: OnceCell::new(),
        })
    }

    /// The same, while another thread looks through the project for the judge.
    pub fn open_to_judge(stored: &'a Stored) -> Result<Self> {
        let copy = stored.clone();
        let coming = std::thread::Builder::new().spawn(move || judge_of(&copy));
        Self::open(stored).inspect(|review| review.coming_judge.set(coming.ok()))
    }

    /// Of a path in the project, as it was when first asked for.
    pub fn stat(&self, path: &Path) -> io::Result<Option<Statx>> {
        if let Some(stat) = self.stats.borrow().get(path) {
            return Ok(*stat);
        }
        self.host
            .stat(path)
            .inspect(|stat| _ = self.stats.borrow_mut().insert(path.into(), *stat))
    }

    pub fn judge(&self) -> Result<&Judge> {
        if let Some(judge) = self.judge.get() {
            return Ok(judge);
        }
        let coming = self.coming_judge.take().and_then(|it| it.join().ok());
        let judge = coming.unwrap_or_else(|| judge_of(self.stored))?;
        Ok(self.judge.get_or_init(|| judge))
    }

    pub fn tracked(&self) -> &Tracked {
        self.tracked.get_or_init(|| self.state.tracked(self.stored))
    }

    /// Where the sandbox's commits wait.
    pub fn quarantine(&self) -> io::Result<Git> {
        let (_, git_folder) = self
            .state
            .repository
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?;
        Git::beside(
            &git_folder.0,
            self.stored.folder.join("commits"),
            self.state.has_sha256,
        )
    }

    /// The sandbox's folder at this path, if its layers have one.
    pub fn their_folder(&self, path: &Path) -> Option<(Found, Version)> {
        let found = self.touched.get(path).copied().flatten();
        let found = found.filter(|it| kind_of(&it.stat).is_dir())?;
        let version = Version::of(self.layers.tree(&found).ok()?, path, &found.stat);
        Some((found, version.ok()?))
    }

    pub fn is_new_link(&self, path: &Path) -> bool {
        let found = self.touched.get(path).copied().flatten();
        found.is_some_and(|it| {
            kind_of(&it.stat).is_symlink() && !self.layers.is_untouched(path, &it)
        })
    }

    /// The git folders that both sides have, but for the project's own.
    pub fn repositories_within(&self) -> impl Iterator<Item = &Path> {
        let paths = self
            .touched
            .iter()
            .filter(|(path, found)| path.ends_with(".git") && *path != ".git" && found.is_some());
        let is_folder = |path: &&Path| {
            self.stat(path)
                .is_ok_and(|it| it.is_some_and(|it| kind_of(&it).is_dir()))
        };
        paths.map(|(path, _)| path.as_path()).filter(is_folder)
    }

    pub fn tips(&self) -> Tips {
        let read = |(path, found): (&PathBuf, &Option<Found>)| {
            git::read_reference(self.layers.tree(found.as_ref()?).ok()?, path)
        };
        let mut tips = git::tips(self.touched.iter().filter_map(read));
        let log = Path::new(git::STASHES);
        let changed = self.touched.get(log).copied().flatten();
        let changed = changed.filter(|it| !self.layers.is_untouched(log, it));
        if let Some(Ok(tree)) = changed.map(|it| self.layers.tree(&it)) {
            tips.extend(git::older_stashes(tree, self.since.0));
        }
        tips
    }

    pub fn is_ignored(&mut self, paths: &[(&Path, bool)]) -> Vec<bool> {
        let (top, within) = self.state.top(self.project);
        let above = (top != self.project)
            .then(|| Tree::of_project(top).ok())
            .flatten();
        let mut ignores = Ignores::new(
            above.as_ref().unwrap_or(&self.host),
            &mut self.state.ignores,
        );
        let covered = paths.iter().map(|(path, is_folder)| {
            Some(within.join(path)).filter(|path| ignores.cover(path, *is_folder))
        });
        let covered = Vec::from_iter(covered);
        let is_untracked = |path: PathBuf| !self.tracked().holds(path.as_os_str().as_bytes());
        Vec::from_iter(covered.into_iter().map(|it| it.is_some_and(is_untracked)))
    }

    fn may_differ(&self, path: &Path, found: &Option<Found>) -> bool {
        found.is_none_or(|it| !self.layers.is_untouched(path, &it))
            || self.state.bases.contains_key(path)
    }

    /// Call it before an `apply` of some paths, which may write in the folders of the others.
    pub fn note_all_that_is_moved(&mut self) {
        let paths = Vec::from_iter(self.touched.keys().cloned());
        paths.iter().for_each(|path| self.note_if_moved(path));
    }

    /// With no `named` paths, all but what is ignored.
    pub fn changes(&mut self, named: &[PathBuf]) -> Result<Changes> {
        let mut candidates = self.touched.clone();
        // What was applied or agreed, and then removed from a folder that overlayfs did not know the project to have.
        let shared = self.state.bases.iter().chain(&self.state.agreed);
        for (path, _) in shared.filter(|(_, base)| base.is_some()) {
            candidates.entry(path.clone()).or_insert(None);
        }
        let is_named =
            |path: &Path| named.is_empty() || named.iter().any(|it| path.starts_with(it));
        let has_repository = self.state.first_tips.is_some();
        candidates.retain(|path, found| {
            let is_on_the_way = found.is_some_and(|it| kind_of(&it.stat).is_dir())
                && named.iter().any(|it| it.starts_with(path));
            let is_shown = path.strip_prefix(".git").map_or(true, |within| {
                within.as_os_str().is_empty()
                    || (has_repository
                        && (within.starts_with("hooks") || within.starts_with("config")))
            });
            // An ignored folder that is named brings what is in it.
            (is_named(path) || is_on_the_way)
                && is_shown
                && (self.may_differ(path, found) || named.contains(path))
        });
        let mut stats = Vec::new();
        for (path, found) in &candidates {
            let ours = found.is_none().then(|| self.host.stat(path)).transpose();
            let ours = ours.doing(format_args!("examine {}", path.display()))?;
            stats.push(found.map(|it| it.stat).or(ours.flatten()));
        }
        let is_folder = |stat: &Option<Statx>| stat.is_some_and(|it| kind_of(&it).is_dir());
        let asked = Vec::from_iter(
            candidates
                .keys()
                .zip(&stats)
                .map(|(path, stat)| (&**path, is_folder(stat))),
        );
        let ignored = self.is_ignored(&asked);
        let wanted = asked
            .iter()
            .zip(&ignored)
            .filter(|((path, _), it)| **it && named.iter().any(|name| name == path));
        let wanted = Vec::from_iter(wanted.map(|((path, _), _)| *path));
        let (mut changes, mut room, mut left_out) =
            (Changes::default(), Room::default(), Vec::new());
        for (((path, found), stat), is_ignored) in candidates.iter().zip(&stats).zip(ignored) {
            if !self.may_differ(path, found) {
                continue;
            }
            let is_wanted = || {
                wanted
                    .iter()
                    .any(|it| path.starts_with(it) || it.starts_with(path))
            };
            if !is_ignored || path.starts_with(".git") || is_wanted() {
                let touched = self
                    .examine(path, *found, found.is_none_or(|it| room.fits(&it)))
                    .doing(format_args!("examine {}", path.display()))?;
                match touched {
                    Some(it) if it.base.is_some() || it.theirs.is_some() => {
                        changes.touched.push(it)
                    }
                    Some(it) if named.contains(path) && self.removed_at(path).is_some() => {
                        changes.touched.push(Touched {
                            base: it.ours.clone(),
                            is_base_later: true,
                            outcome: Outcome::Clean,
                            ..it
                        })
                    }
                    Some(it) if self.is_removal_waiting(path) => changes.spared.push(it.path),
                    _ => {}
                }
            } else if stat.is_some() && !is_folder(stat) {
                left_out.extend(found.map(|it| (path.clone(), it)));
                changes.ignored_files += 1;
                changes.ignored_bytes = changes
                    .ignored_bytes
                    .saturating_add(found.map_or(0, |it| it.stat.stx_size));
            }
        }
        self.add_missing_folders(&mut changes.touched)?;
        let unnamed = (self.touched.iter())
            .filter(|(path, _)| !is_named(path) && !path.starts_with(".git"))
            .filter_map(|(path, found)| Some((path.clone(), (*found)?)));
        left_out.extend(unnamed.filter(|(path, found)| {
            kind_of(&found.stat).is_file() && !self.layers.is_untouched(path, found)
        }));
        self.withhold(&mut changes.touched, left_out, named)?;
        Ok(changes)
    }

    /// The user may have removed a folder that the sandbox has left as it was, and has written in.
    fn add_missing_folders(&self, all: &mut Vec<Touched>) -> Result<()> {
        let written = all
            .iter()
            .filter(|it| it.theirs.is_some() && !it.path.starts_with(".git"));
        let mut folders = HashSet::<&Path>::from_iter(written.flat_map(|it| it.path.ancestors()));
        all.iter().for_each(|it| _ = folders.remove(&*it.path));
        let mut missing = Vec::new();
        for path in folders {
            let Some((found, theirs)) = self.their_folder(path) else {
                continue;
            };
            let ours = match Version::at(&self.host, path) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    Some(Version::Other)
                }
                ours => ours.doing(format_args!("examine {}", path.display()))?,
            };
            let outcome = match ours {
                Some(Version::Folder { .. }) => continue,
                Some(_) => Outcome::Conflict,
                None => Outcome::Clean,
            };
            missing.push(Touched {
                path: path.into(),
                found: Some(found),
                base: Some(theirs.clone()),
                theirs: Some(theirs),
                ours,
                base_bytes: None,
                is_base_later: false,
                outcome,
                withheld: None,
            });
        }
        all.extend(missing);
        all.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(())
    }
}
