//! The walk through the grants. It enters only folders in which a rule could hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, FileType, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fumehood_policy::{Matcher, Position, Tier};

use super::table::Effect;
use crate::paths::trace;
use crate::view::View;

/// With `bin`, either makes a folder one of Python's virtual environments.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
/// The other files that tools leave at the top of one.
const ENVIRONMENT_FILES: &str =
    ".Python .gitignore .gitkeep .lock .messages.txt .nonadmin CACHEDIR.TAG pip-selfcheck.json";
/// Its folders. Conda also has some with `conda` in their names.
const ENVIRONMENT_FOLDERS: &str = "bin compiler_compat doc etc include lib lib64 libexec local man mkspecs \
    phrasebooks plugins qml resources sbin share shell src ssl translations var";

pub struct Survey<'a> {
    view: &'a View,
    pub hide: Matcher,
    pub protect: Matcher,
    /// The label for host sockets, if they are to be hidden.
    pub sockets: Option<usize>,
    pub unreadable: usize,
    /// The labels that mask, which is done file by file.
    pub opening: BTreeSet<usize>,
    pub masked: BTreeMap<PathBuf, (usize, Metadata)>,
    pub links_to_hidden: BTreeMap<PathBuf, usize>,
    pub linked: HashMap<(u64, u64), usize>,
    /// The links, hard or not, from which a rule reaches another path.
    pub carriers: BTreeMap<PathBuf, usize>,
    /// Where a link's rule may have taken the place of another.
    pub relabelled: BTreeSet<PathBuf>,
    /// Entries named `.git` or `HEAD`.
    pub git_marks: BTreeSet<PathBuf>,
    pub listed: Vec<(PathBuf, SystemTime)>,
    /// Where new rules may hold.
    pending: BTreeSet<PathBuf>,
    followed: BTreeSet<PathBuf>,
}

/// Where each matcher stands at a path.
struct Place {
    hide: Position,
    protect: Position,
}

fn is_among(names: &str, name: &OsStr) -> bool {
    names.split(' ').any(|it| name == it)
}

fn may_hold_a_secret(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|it| !is_among(ENVIRONMENT_FILES, &it.file_name()))
}

/// Nothing can be bound to such a file again. A server of any kind does not notice the question, since
/// connecting a datagram socket sends nothing.
fn is_stale_socket(path: &Path) -> bool {
    let connected = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn is_an_environment(folder: &Path) -> bool {
    let has = |name| folder.join(name).exists();
    ENVIRONMENT_MARKS.into_iter().any(has) && has("bin")
}

impl<'a> Survey<'a> {
    pub fn new(view: &'a View, empty: Matcher) -> Self {
        Self {
            view,
            hide: empty.clone(),
            protect: empty,
            sockets: None,
            unreadable: 0,
            opening: BTreeSet::new(),
            masked: BTreeMap::new(),
            links_to_hidden: BTreeMap::new(),
            linked: HashMap::new(),
            carriers: BTreeMap::new(),
            relabelled: BTreeSet::new(),
            git_marks: BTreeSet::new(),
            listed: Vec::new(),
            pending: BTreeSet::new(),
            followed: BTreeSet::new(),
        }
    }

    pub fn matcher(&mut self, effect: Effect) -> &mut Matcher {
        match effect {
            Effect::Hide => &mut self.hide,
            Effect::Protect => &mut self.protect,
        }
    }

    /// Adds a rule for one path, which need not exist, and for the links on the way to it.
    pub fn cover(&mut self, effect: Effect, tier: Tier, path: &Path, label: usize) {
        let Ok((real, links)) = trace(path) else {
            return;
        };
        for (link, _) in links.iter().filter(|(link, _)| self.view.is_granted(link)) {
            self.protect.add(tier, link, None, Some(label));
        }
        if self.view.is_granted(&real) {
            self.matcher(effect).add(tier, &real, None, Some(label));
            self.pending.insert(real);
        }
    }

    pub fn follow_links_to(&mut self, path: &Path) {
        for (link, _) in trace(path).into_iter().flat_map(|(_, links)| links) {
            self.follow(link);
        }
        // Later patterns have yet to be carried over the same links.
        self.followed.clear();
    }

    /// Carries the rules at a link over to where it leads, and to the links on the way there.
    fn follow(&mut self, link: PathBuf) {
        let Ok((real, on_the_way)) = trace(&link) else {
            return;
        };
        if !self.followed.insert(link.clone()) {
            return;
        }
        let Place { hide, protect } = self.place_of(&link);
        let named = |matcher: &Matcher, position| {
            matcher
                .label(position)
                .or(matcher.label_named_beneath(position))
        };
        let granted = on_the_way
            .into_iter()
            .map(|(link, _)| link)
            .filter(|link| self.view.is_granted(link));
        for stop in granted {
            // The link itself has its rules, and a real folder in its place would have them too.
            if let Some(label) = named(&self.protect, &protect).filter(|_| stop != link) {
                self.protect.add(Tier::Found, &stop, None, Some(label));
            }
            if let Some(label) = named(&self.hide, &hide).filter(|_| self.view.is_granted(&real)) {
                self.links_to_hidden.insert(stop, label);
            }
        }
        // A link in a project may lead anywhere, and must not take the system's files away.
        if self.view.is_granted(&real) || !self.view.is_granted(&link) {
            let carried = named(&self.hide, &hide).or(named(&self.protect, &protect));
            self.carriers.extend(carried.map(|label| (link, label)));
            let (new, own) = (self.hide.label(&hide), self.hide.label_at(&real));
            if new.is_some() && (real.is_dir() || own.is_some_and(|own| Some(own) != new)) {
                self.relabelled.insert(real.clone());
            }
            self.hide.add_alias(&hide, &real);
            self.protect.add_alias(&protect, &real);
            self.pending.insert(real);
        }
    }

    fn place_of(&self, path: &Path) -> Place {
        Place {
            hide: self.hide.at(path),
            protect: self.protect.at(path),
        }
    }

    /// Walks from `roots`, and from wherever rules have been added since the last walk.
    pub fn walk(&mut self, roots: impl IntoIterator<Item = PathBuf>) {
        self.pending.extend(roots);
        let (copy, now) = (self.view.private_copy(), SystemTime::now());
        while let Some(root) = self.pending.pop_first() {
            let Some(metadata) = fs::symlink_metadata(&root)
                .ok()
                .filter(|_| self.view.shows(&root))
            else {
                continue;
            };
            let mut folders = Vec::new();
            let place = self.place_of(&root);
            self.visit(root, metadata.file_type(), place, &mut folders);
            while let Some((folder, place)) = folders.pop() {
                let is_copied = copy.is_some_and(|it| folder.starts_with(it));
                self.listed.extend(is_copied.then(|| (folder.clone(), now)));
                self.list(folder, &place, &mut folders);
            }
        }
    }

    fn list(&mut self, folder: PathBuf, above: &Place, folders: &mut Vec<(PathBuf, Place)>) {
        // Looking up `.` needs the right to search, without which nothing in it could be examined.
        let listed = fs::read_dir(folder.join(".")).and_then(|entries| {
            for entry in entries {
                let entry = entry?;
                let (name, kind) = (entry.file_name(), entry.file_type()?);
                let step = if kind.is_file() {
                    Matcher::step_to_file
                } else {
                    Matcher::step
                };
                let place = Place {
                    hide: step(&self.hide, &above.hide, &name),
                    protect: step(&self.protect, &above.protect, &name),
                };
                if name == ".git" || name == "HEAD" {
                    self.git_marks.insert(folder.join(&name));
                }
                if !kind.is_file()
                    || self
                        .hide
                        .label(&place.hide)
                        .or(self.protect.label(&place.protect))
                        .is_some()
                {
                    self.visit(folder.join(name), kind, place, folders);
                }
            }
            Ok(())
        });
        // The command could open it up again, or know the names in it.
        let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        if listed.is_err_and(|error| !is_gone(&error))
            && (self.hide.label(&above.hide))
                .or(self.hide.label_beneath(&above.hide))
                .or(self.protect.label_beneath(&above.protect))
                .is_some()
        {
            self.mask(folder, self.unreadable);
        }
    }

    fn visit(
        &mut self,
        path: PathBuf,
        kind: FileType,
        place: Place,
        folders: &mut Vec<(PathBuf, Place)>,
    ) {
        let (hidden, protected) = (
            self.hide.label(&place.hide),
            self.protect.label(&place.protect),
        );
        let names_a_protected_path = protected
            .or(self.protect.label_named_beneath(&place.protect))
            .is_some();
        if kind.is_symlink() {
            if names_a_protected_path
                || hidden
                    .or(self.hide.label_named_beneath(&place.hide))
                    .is_some()
            {
                self.follow(path);
            }
        } else if kind.is_dir() {
            let may_hide = hidden.or(self.hide.label_beneath(&place.hide)).is_some();
            let may_protect = self.protect.label_beneath(&place.protect).is_some()
                && !self.hide.is_lifted(&place.hide);
            let is_named_env = path.ends_with(".env");
            match hidden {
                Some(label)
                    if !self.hide.may_lift_beneath(&place.hide)
                        && !self.opening.contains(&label) =>
                {
                    self.mask(path, label)
                }
                // Python's virtual environments are often named `.env`.
                Some(_) if is_named_env && is_an_environment(&path) => {
                    self.visit_what_is_foreign(&path, &place, folders)
                }
                // It must not be made to pass for one in a later run.
                Some(label) if is_named_env && may_hold_a_secret(&path) => {
                    for name in ENVIRONMENT_MARKS.into_iter().chain(["bin"]) {
                        self.protect
                            .add(Tier::Found, &path.join(name), None, Some(label));
                    }
                    folders.push((path, place))
                }
                _ if may_hide || may_protect || names_a_protected_path => {
                    folders.push((path, place))
                }
                _ => {}
            }
        } else if let Some(label) = hidden.or(self
            .sockets
            .filter(|_| kind.is_socket() && self.is_stray(&path, &place)))
        {
            self.mask(path, label);
        } else if let Some(label) = protected
            && let Ok(metadata) = fs::symlink_metadata(&path)
            && metadata.nlink() > 1
        {
            self.linked.insert((metadata.dev(), metadata.ino()), label);
            self.carriers.insert(path, label);
        }
    }

    /// What is at the top of a virtual environment and is not its own.
    fn visit_what_is_foreign(
        &mut self,
        folder: &Path,
        above: &Place,
        folders: &mut Vec<(PathBuf, Place)>,
    ) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_own = is_among(ENVIRONMENT_FILES, &name)
                || is_among(ENVIRONMENT_FOLDERS, &name)
                || name == "pyvenv.cfg"
                || name.to_string_lossy().contains("conda");
            if let Some(kind) = entry.file_type().ok().filter(|_| !is_own) {
                let place = Place {
                    hide: self.hide.step(&above.hide, &name),
                    protect: self.protect.step(&above.protect, &name),
                };
                self.visit(entry.path(), kind, place, folders);
            }
        }
    }

    /// Whether a socket may lead somewhere, and nobody has asked for it by name.
    fn is_stray(&self, path: &Path, place: &Place) -> bool {
        !self.view.binds.contains_key(path)
            && self.hide.tier(&place.hide) != Some(Tier::Chosen)
            && !is_stale_socket(path)
    }

    /// A path that cannot be examined, as when it is too long, goes with the nearest folder that can.
    fn mask(&mut self, mut path: PathBuf, label: usize) {
        loop {
            match fs::symlink_metadata(&path) {
                Ok(metadata) => {
                    self.masked.insert(path, (label, metadata));
                    return;
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound || !path.pop() => return,
                Err(_) => {}
            }
        }
    }

    /// Hides the hard links to hidden files. Few projects have any, so this second walk is rare.
    pub fn mask_other_names(&mut self) {
        let linked = self
            .masked
            .values()
            .filter(|(_, metadata)| metadata.is_file() && metadata.nlink() > 1);
        let wanted: HashMap<u64, (u64, usize)> = linked
            .map(|(label, metadata)| (metadata.ino(), (metadata.dev(), *label)))
            .collect();
        let mut folders: Vec<PathBuf> = self
            .view
            .grants()
            .filter(|_| !wanted.is_empty())
            .map(|(path, _)| path.clone())
            .collect();
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                } else if let Some(&(device, label)) = wanted.get(&entry.ino())
                    && entry
                        .metadata()
                        .is_ok_and(|metadata| metadata.dev() == device)
                    && self.hide.tier(&self.hide.at(&entry.path())) != Some(Tier::Chosen)
                {
                    self.mask(entry.path(), label);
                }
            }
        }
    }
}
