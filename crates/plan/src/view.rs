//! Which parts of the host's files a sandbox sees.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fumehood_policy::{Policy, shell_word};
use rustix::fs::{FileType, Stat, StatVfsMountFlags};
use serde::{Deserialize, Serialize};

use crate::names::SCRATCH;
use crate::paths::{Route, Tracer, is_within};
use crate::planted::Projects;
use crate::refusal::Refusal;

const MAX_GRANTS: usize = 512;

/// Why a path is visible.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    System,
    Toolchain,
    Read,
    /// The command changes a private copy of it.
    Copy,
    Write,
}

impl Origin {
    pub fn is_grant(self) -> bool {
        self >= Self::Read
    }
}

/// A host file or tree, seen at its own path, as it was when the plan was made.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bind {
    pub origin: Origin,
    /// Its device and its number.
    pub inode: (u64, u64),
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Bind {
    pub fn of(metadata: &Metadata, origin: Origin) -> Self {
        Self {
            origin,
            inode: (metadata.dev(), metadata.ino()),
            uid: metadata.uid(),
            gid: metadata.gid(),
            mode: metadata.mode(),
        }
    }

    pub fn of_stat(stat: &Stat, origin: Origin) -> Self {
        Self {
            origin,
            inode: (stat.st_dev, stat.st_ino),
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode,
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_dir(&self) -> bool {
        self.kind().is_dir()
    }

    /// Whether a uid that owns nothing can read it.
    pub fn is_public(&self) -> bool {
        let needed = if self.is_dir() { 0o005 } else { 0o004 };
        self.mode & needed == needed
    }

    pub fn is_device(&self) -> bool {
        self.kind().is_char_device()
    }
}

/// A file made for this run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewFile {
    pub path: PathBuf,
    pub contents: Vec<u8>,
    pub mode: u32,
}

impl NewFile {
    pub fn new(path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        Self {
            path: path.into(),
            contents: contents.into(),
            mode: 0o644,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    /// Holds the home and the working folder.
    pub scratch: PathBuf,
    /// By real path, so that a folder comes before what is in it.
    pub binds: BTreeMap<PathBuf, Bind>,
    /// The symbolic links on the way to those paths, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub files: Vec<NewFile>,
    /// Credential files inside a bind, shown as empty.
    pub blanks: Vec<PathBuf>,
    /// Mounted over files of the sandbox's /proc.
    pub covers: Vec<NewFile>,
    /// The folder that holds a copy of the packages' settings.
    pub defaults: Option<(PathBuf, Bind)>,
    /// Folders that may be listed, though only some of their files are shown.
    pub listed: Vec<PathBuf>,
    /// From paths beneath the sandbox's home to grants.
    pub home_links: BTreeMap<PathBuf, PathBuf>,
    /// Where commands start, if the root is an image. All of such a root can be written.
    pub image_directory: Option<PathBuf>,
    /// The home, if it is not the scratch's own: an image's, or the working folder.
    pub other_home: Option<PathBuf>,
    /// The grant of `keep_cache`.
    pub kept_cache: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) tracer: Tracer,
}

impl Default for View {
    fn default() -> Self {
        Self::with_scratch(SCRATCH.into())
    }
}

impl View {
    pub fn with_scratch(scratch: PathBuf) -> Self {
        Self {
            scratch,
            binds: BTreeMap::new(),
            links: BTreeMap::new(),
            files: Vec::new(),
            blanks: Vec::new(),
            covers: Vec::new(),
            defaults: None,
            listed: Vec::new(),
            home_links: BTreeMap::new(),
            image_directory: None,
            other_home: None,
            kept_cache: None,
            tracer: Tracer::default(),
        }
    }

    /// A copy of what decides which paths are shown.
    pub fn without_files(&self) -> Self {
        Self {
            binds: self.binds.clone(),
            blanks: self.blanks.clone(),
            listed: self.listed.clone(),
            image_directory: self.image_directory.clone(),
            ..Self::with_scratch(self.scratch.clone())
        }
    }

    pub fn home(&self) -> PathBuf {
        (self.other_home.clone()).unwrap_or_else(|| self.scratch.join("home"))
    }

    pub fn has_an_image(&self) -> bool {
        self.image_directory.is_some()
    }

    /// Whether a command that names this path of the host's system is likely to mean the image's.
    pub fn may_be_the_images(&self, real: &Path) -> bool {
        let system = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt"];
        self.has_an_image() && system.iter().any(|it| real.starts_with(it))
    }

    pub fn work(&self) -> PathBuf {
        self.scratch.join("work")
    }

    /// Makes the links on a route work inside, without showing what they lead to.
    pub fn add_links(&mut self, route: &Route) {
        self.links.extend(route.links.iter().cloned());
    }

    pub fn add(&mut self, route: Route, origin: Origin) {
        self.add_links(&route);
        self.bind(route.real, route.metadata, origin);
    }

    fn bind(&mut self, real: PathBuf, metadata: Metadata, origin: Origin) {
        let bind = (self.binds.entry(real)).or_insert(Bind::of(&metadata, origin));
        bind.origin = bind.origin.max(origin);
    }

    /// Shows `path` and whatever it leads to, if it exists.
    pub fn follow(&mut self, path: &Path, origin: Origin) {
        if let Ok(route) = self.tracer.route_to(path) {
            self.add(route, origin);
        }
    }

    /// Shows an entry of a real folder, if it exists. A link stays only a link: an earlier run
    /// could have left it there, pointing at a secret.
    pub fn add_entry(&mut self, path: PathBuf, origin: Origin) {
        match fs::symlink_metadata(&path) {
            Ok(metadata) if metadata.is_symlink() => {
                self.links
                    .extend(fs::read_link(&path).map(|target| (path, target)));
            }
            Ok(metadata) => self.bind(path, metadata, origin),
            Err(_) => {}
        }
    }

    pub fn blank(&mut self, path: PathBuf) {
        if fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_file()) {
            self.blanks.push(path);
        }
    }

    /// Returns the real path.
    pub fn grant(&mut self, path: &Path, writable: bool) -> Result<PathBuf, Refusal> {
        let refuse = |why: &dyn std::fmt::Display| {
            Refusal::request(format!("cannot grant {}: {why}", path.display()))
        };
        let route = std::path::absolute(path).and_then(|path| Tracer::default().route_to(&path));
        let route = route.map_err(|error| refuse(&error))?;
        let real = route.real.clone();
        let replaces_own = ["/", "/dev", SCRATCH]
            .iter()
            .any(|own| real == Path::new(own));
        if replaces_own || real.starts_with("/proc") || real.starts_with("/dev/pts") {
            return Err(refuse(&"the sandbox has its own")
                .fix("grant only the files and folders that the command needs"));
        }
        if writable && real.starts_with("/sys") {
            return Err(refuse(&"writing there would change the host's kernel").fix("use --read"));
        }
        if self.grants().count() >= MAX_GRANTS {
            return Err(
                refuse(&format_args!("a run has at most {MAX_GRANTS} grants"))
                    .fix("grant a folder that holds several of them"),
            );
        }
        self.add(
            route,
            if writable {
                Origin::Write
            } else {
                Origin::Read
            },
        );
        Ok(real)
    }

    /// Grants a path that the caller named, beside `others` of its kind. Naming the real path as well
    /// shows that the caller knows where a link leads.
    pub fn grant_named(
        &mut self,
        projects: &Projects<'_>,
        path: &Path,
        writable: bool,
        others: &[PathBuf],
    ) -> Result<PathBuf, Refusal> {
        let checked = projects.resolve_grant(path);
        let real = self.grant(path, writable)?;
        match checked {
            Ok(Ok(checked)) if checked == real => Ok(real),
            Ok(Err(planted)) if planted.real == real && others.contains(&real) => Ok(real),
            Ok(Err(planted)) => {
                let refusal = planted.refusal(format_args!("grant {}", path.display()));
                let both = format!(
                    "if that is meant, grant {} as well",
                    shell_word(&real.to_string_lossy())
                );
                Err(if others.is_empty() {
                    refusal
                } else {
                    refusal.fix(both)
                })
            }
            _ => Err(Refusal::request(format!(
                "{} changed while it was being granted",
                path.display()
            ))),
        }
    }

    /// A file of the system or of a toolchain that has been replaced or removed since it was added, as
    /// by an upgrade.
    pub fn first_replaced(&self) -> Option<&Path> {
        let is_replaced = |path: &Path, bind: &Bind| match fs::symlink_metadata(path) {
            Ok(now) => (now.dev(), now.ino()) != bind.inode,
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        let mut binds = self.binds.iter();
        let found = binds.find(|(path, bind)| !bind.origin.is_grant() && is_replaced(path, bind));
        found.map(|(path, _)| path.as_path())
    }

    /// Keeps a folder of fumehood's own from a write grant that holds it.
    pub fn keep_read_only(&mut self, real: &Path) -> Result<(), Refusal> {
        let is_exposed =
            |(path, bind): (&PathBuf, &Bind)| bind.origin == Origin::Write && is_within(path, real);
        if self.grants().any(is_exposed) {
            let problem = format!(
                "cannot grant {} for writing: later runs trust it",
                real.display()
            );
            return Err(Refusal::request(problem).fix("drop that grant"));
        }
        if self.is_writable(real) {
            self.grant(real, false)?;
        }
        Ok(())
    }

    /// Turns a read grant into the original of a private copy.
    pub fn make_private(&mut self, real: &Path) {
        (self.binds.get_mut(real).into_iter()).for_each(|bind| bind.origin = Origin::Copy);
    }

    pub fn private_copy(&self) -> Option<&PathBuf> {
        let mut grants = self.grants();
        Some(grants.find(|(_, bind)| bind.origin == Origin::Copy)?.0)
    }

    pub fn grant_all(&mut self, policy: &Policy, projects: &Projects<'_>) -> Result<(), Refusal> {
        for (paths, writable) in [(&policy.read, false), (&policy.write, true)] {
            for path in paths {
                self.grant_named(projects, path, writable, paths)?;
            }
        }
        Ok(())
    }

    /// The writable folders between a read grant and the write grant around it. Were one renamed,
    /// anything could be put in the read grant's place.
    pub fn movable_holders(&self) -> Vec<&Path> {
        let read_only = self
            .grants()
            .filter(|(_, bind)| bind.origin == Origin::Read);
        let above = read_only.flat_map(|(path, _)| path.ancestors().skip(1));
        above
            .filter(|folder| !self.binds.contains_key(*folder) && self.is_writable(folder))
            .collect()
    }

    /// Those whose mount is all that keeps a write grant from reaching into them.
    pub fn nested_read_grants(&self) -> impl Iterator<Item = &PathBuf> {
        let is_nested = |path: &Path| path.parent().is_some_and(|it| self.is_writable(it));
        (self.grants())
            .filter(move |(path, bind)| bind.origin == Origin::Read && is_nested(path))
            .map(|(path, _)| path)
    }

    /// Asked inside the sandbox: whether a path is in a read grant that is no longer mounted read-only.
    pub fn has_lost_its_mount(&self, real: &Path) -> bool {
        let is_read_only = |path: &Path| {
            rustix::fs::statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        let mut holding = self.nested_read_grants().filter(|it| is_within(real, it));
        holding.any(|it| !self.is_writable(real) && !is_read_only(it))
    }

    /// A read-only mount does not stop a write to a FIFO, and Landlock allows it beneath any folder that
    /// can be written.
    pub fn grants_with_writable_fifos(&self) -> Vec<&Path> {
        let may_hold_one = |bind: &Bind| bind.is_dir() || bind.kind().is_fifo();
        let read = self
            .grants()
            .filter(|(_, bind)| bind.origin == Origin::Read && may_hold_one(bind));
        let exposed = read.filter(|(path, _)| {
            ["/tmp", "/dev", SCRATCH]
                .iter()
                .any(|own| is_within(path, Path::new(own)))
                || self.has_an_image()
                || self.holders(path).any(|bind| bind.origin == Origin::Write)
                || fumehood_sys::seccomp::landlock_abi() < 2
        });
        exposed.map(|(path, _)| path.as_path()).collect()
    }

    /// The granted folders with a wanted origin that are not inside another.
    pub fn outermost_grants(&self, is_wanted: impl Fn(Origin) -> bool) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = Vec::new();
        for (path, bind) in self.grants() {
            if is_wanted(bind.origin)
                && bind.is_dir()
                && folders.last().is_none_or(|last| !path.starts_with(last))
            {
                folders.push(path.clone());
            }
        }
        folders
    }

    pub fn grants(&self) -> impl Iterator<Item = (&PathBuf, &Bind)> {
        self.binds.iter().filter(|(_, bind)| bind.origin.is_grant())
    }

    /// The binds that hold a real path, the nearest first.
    fn holders<'a>(&'a self, real: &'a Path) -> impl Iterator<Item = &'a Bind> {
        let holding = self
            .binds
            .iter()
            .rev()
            .filter(move |(path, _)| is_within(real, path));
        holding.map(|(_, bind)| bind)
    }

    pub fn shows(&self, real: &Path) -> bool {
        self.holders(real).next().is_some()
    }

    pub fn is_granted(&self, real: &Path) -> bool {
        self.holders(real).any(|bind| bind.origin.is_grant())
    }

    pub fn is_writable(&self, real: &Path) -> bool {
        self.holders(real)
            .next()
            .is_some_and(|bind| bind.origin == Origin::Write)
    }

    pub fn has_writable_grant(&self) -> bool {
        self.binds.values().any(|bind| bind.origin == Origin::Write)
    }

    /// Drops what another entry already covers. A grant always stays, and decides what is in it.
    pub fn settle(&mut self) {
        // In the order of the paths, what is in a folder comes straight after it.
        let mut top = None::<PathBuf>;
        self.binds.retain(|path, bind| {
            let is_covered = top.as_ref().is_some_and(|top| is_within(path, top));
            if !is_covered {
                top = Some(path.clone());
            }
            !is_covered || bind.origin.is_grant()
        });
        let (mut links, mut blanks) = (
            std::mem::take(&mut self.links),
            std::mem::take(&mut self.blanks),
        );
        links.retain(|link, _| !self.shows(link));
        blanks.retain(|blank| self.shows(blank) && !self.is_granted(blank));
        blanks.sort();
        blanks.dedup();
        (self.links, self.blanks, self.tracer) = (links, blanks, Tracer::default());
    }
}
