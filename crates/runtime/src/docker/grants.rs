//! Turns a policy's grants into a container's mounts, and finds a user who can use them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fumehood_jail::identity::Ids;
use fumehood_plan::defaults;
use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::planted::Projects;
use fumehood_plan::refusal::Refusal;
use fumehood_plan::view::{Origin, View};
use fumehood_plan::{own_files, presence, storage};
use fumehood_policy::Policy;

/// The working folder and home as well, since an engine cannot share a tmpfs between paths.
pub const SCRATCH: &str = "/tmp";

pub const SHARED_MEMORY: &str = "/dev/shm";

const NOBODY: Ids = Ids {
    uid: 65534,
    gid: 65534,
};

#[derive(Clone)]
pub struct Mount {
    pub source: PathBuf,
    pub writable: bool,
}

impl Mount {
    /// The option is a line of CSV, in which a path must not be able to add a field.
    pub fn option(&self, target: &Path) -> String {
        let [source, target] =
            [&self.source, target].map(|path| path.to_string_lossy().replace('"', "\"\""));
        let access = if self.writable { "" } else { ",readonly" };
        format!(r#"--mount=type=bind,"source={source}","target={target}"{access}"#)
    }
}

/// The mounts are by their paths inside.
pub fn resolve(policy: &Policy) -> Result<(View, BTreeMap<PathBuf, Mount>), Refusal> {
    let mut view = View::default();
    view.grant_all(policy, &Projects::of(policy))?;
    for file in own_files::existing(&view) {
        if file.is_symlink() {
            let problem = format!(
                "the command could replace the link {}, which starts fumehood",
                file.display()
            );
            return Err(Refusal::request(problem).fix("grant its folder with --read as well"));
        }
        view.grant(&file, false)?;
    }
    if view.has_writable_grant() {
        (defaults::caches().iter()).try_for_each(|cache| view.keep_read_only(cache))?;
    }
    // A mount point cannot be renamed.
    for holder in Vec::from_iter(view.movable_holders().into_iter().map(PathBuf::from)) {
        view.grant(&holder, true)?;
    }
    let log = policy.log.as_ref().and_then(|log| log.canonicalize().ok());
    if log.is_some_and(|log| view.shows(&log)) {
        let problem = "the docker backend cannot hide the log, which is inside a grant";
        return Err(Refusal::request(problem).fix("keep the log outside every grant"));
    }
    let mut mounts = BTreeMap::new();
    for (path, bind) in view.grants() {
        let refuse = |why| {
            let path = path.display();
            Refusal::request(format!("cannot grant {path} to a container: {why}"))
        };
        if !bind.is_dir() && !bind.kind().is_file() {
            return Err(refuse("it is not a file or a folder").fix("use --backend namespaces"));
        }
        if path == Path::new(SCRATCH) || path == Path::new(SHARED_MEMORY) {
            return Err(refuse("it is the container's scratch").fix("grant a folder in it"));
        }
        let (source, writable) = (path.clone(), bind.origin == Origin::Write);
        mounts.insert(path.clone(), Mount { source, writable });
    }
    add_aliases(policy, &mut mounts);
    Ok((view, mounts))
}

/// Refuses a grant that would show a store. Returns the marks that keep one from being made in the others.
pub fn keep_from_stores(view: &View) -> Result<Vec<OwnedFd>, Refusal> {
    let stores = storage::real_stores(&HostEnvironment::read());
    let grants = || view.grants().map(|(path, _)| path);
    let marks = presence::hold_off_stores(
        grants().filter(|path| stores.iter().any(|it| it.starts_with(path))),
    );
    let is_shown = |store: &&PathBuf| {
        store.exists() && grants().any(|it| it.starts_with(store) || store.starts_with(it))
    };
    match stores.iter().find(is_shown) {
        Some(store) => {
            let problem = format!(
                "the docker backend cannot hide fumehood's store {}",
                store.display()
            );
            Err(Refusal::request(problem)
                .fix("grant a smaller folder, or use --backend namespaces"))
        }
        None => Ok(marks),
    }
}

/// A path that was granted through a link must work inside too, where no link can be made. So it
/// is mounted again, with every grant in it: a read-only part must stay so under both names.
fn add_aliases(policy: &Policy, mounts: &mut BTreeMap<PathBuf, Mount>) {
    let real = mounts.clone();
    let written = policy.read.iter().chain(&policy.write);
    let mut written = Vec::from_iter(written.filter_map(|path| std::path::absolute(path).ok()));
    written.sort();
    for alias in written {
        // Inside a mount, the host's own link shows.
        let is_shown = alias.ancestors().any(|folder| mounts.contains_key(folder));
        let is_plain = !alias.iter().any(|name| name == "..");
        if let (false, true, Ok(source)) = (is_shown, is_plain, alias.canonicalize()) {
            mounts.extend(real.iter().filter_map(|(path, mount)| {
                let within = path.strip_prefix(&source).ok()?;
                Some((alias.iter().chain(within).collect(), mount.clone()))
            }));
        }
    }
}

/// The engine follows each path again as it starts the container, and by then another run may have
/// put a link there. Under a runtime with a kernel of its own, nothing can be seen to compare.
pub fn confirm_unchanged(
    view: &View,
    mounts: &BTreeMap<PathBuf, Mount>,
    pid: i32,
) -> Result<(), Refusal> {
    let is_changed = |(target, mount): &(&PathBuf, &Mount)| {
        let mut inside = OsString::from(format!("/proc/{pid}/root"));
        inside.push(target);
        let both = std::fs::symlink_metadata(inside)
            .ok()
            .zip(view.binds.get(&mount.source));
        both.is_some_and(|(seen, bind)| (seen.dev(), seen.ino()) != bind.inode)
    };
    mounts
        .iter()
        .find(is_changed)
        .map_or(Ok(()), |(target, _)| {
            Err(Refusal::request(format!(
                "{} changed while the container was being made",
                target.display()
            )))
        })
}

/// Only root can ask for a container to use grants as another user.
pub fn needs_the_caller(view: &View) -> bool {
    Ids::of_this_process().uid != 0 && view.grants().next().is_some()
}

/// An engine makes no id-mapped mounts, so only a grant's owner can use all of it.
pub fn user_for(view: &View) -> Ids {
    let needing_an_owner = view.grants().filter(|(_, bind)| {
        !bind.is_public() || (bind.origin == Origin::Write && bind.mode & 0o002 == 0)
    });
    match needing_an_owner.max_by_key(|(_, bind)| bind.origin) {
        _ if needs_the_caller(view) => Ids::of_this_process(),
        Some((_, bind)) => Ids {
            uid: bind.uid,
            // Root's group would let an ordinary owner at more than its own files.
            gid: Some(bind.gid).filter(|gid| *gid != 0).unwrap_or(NOBODY.gid),
        },
        None => NOBODY,
    }
}
