//! Puts the defaults in a sandbox's view.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, OFlags};

use super::cache::Cache;
use super::index::{self, Entry, Found, Kind, stamp};
use super::packages::{self, Recorded};
use crate::names::DEFAULTS;
use crate::paths::is_within;
use crate::system;
use crate::view::{Bind, Origin, View};

const ETC: &str = "/etc";

/// Call it once the view has all else that is in /etc.
pub fn expose(view: &mut View, has_mounts: bool) {
    let Some(etc) = fs::symlink_metadata(ETC).ok().filter(Metadata::is_dir) else {
        return;
    };
    if view.shows(ETC.as_ref()) {
        return;
    }
    let of_packages = packages::databases().find_map(|it| fs::metadata(it).ok());
    let Some(key) = of_packages.map(|it| stamp(&it) ^ stamp(&etc).rotate_left(32)) else {
        return;
    };
    let search = || {
        index::search(ETC.as_ref(), &Recorded::read(), |name| {
            !system::is_always_shown(name)
        })
    };
    let cache = Cache::open(&etc);
    let copied =
        (cache.as_ref().filter(|_| has_mounts)).and_then(|it| as_a_copy(view, it, key, search));
    if copied.is_some() {
        return;
    }
    let kept: Option<Vec<Entry>> = cache.as_ref().and_then(|it| it.read("index", key));
    // These are the host's own files, so each must be seen to be unchanged for every sandbox.
    if kept.and_then(|entries| in_place(view, &entries)).is_none() {
        let entries = Vec::from_iter(search().into_iter().map(|(entry, _)| entry));
        let _ = cache.map(|it| it.write("index", key, &entries));
        in_place(view, &entries);
    }
}

/// One mount, and a link to it for each name.
fn as_a_copy(view: &mut View, cache: &Cache, key: i64, search: impl Fn() -> Found) -> Option<()> {
    let names: Vec<PathBuf> = cache.read("names", key).or_else(|| {
        let found = search();
        let paths = found.iter().map(|(Entry(path, ..), _)| path.clone());
        let names = Vec::from_iter(paths.filter(|path| path.iter().count() == 1));
        let kept = cache
            .renew_copy(&found)
            .and_then(|()| cache.write("names", key, &names));
        kept.ok().map(|()| names)
    })?;
    let copy = view.tracer.route_to(&cache.copy()).ok()?;
    let is_in_the_copy = |path: &Path| {
        let within = path
            .strip_prefix(ETC)
            .ok()
            .filter(|it| system::REPLACEABLE.iter().any(|name| it.starts_with(name)));
        within.is_some_and(|it| copy.real.join(it).symlink_metadata().is_ok())
    };
    view.binds.retain(|path, bind| {
        bind.origin != Origin::System || !is_within(path, ETC.as_ref()) || !is_in_the_copy(path)
    });
    let files = view.files.iter().map(|file| &file.path);
    let own = view.binds.keys().chain(view.links.keys()).chain(files);
    let own = Vec::from_iter(own.filter(|path| is_within(path, ETC.as_ref())).cloned());
    let mut pending = names;
    while let Some(path) = pending.pop() {
        let place = Path::new(ETC).join(&path);
        let mut beneath = own.iter().filter(|it| is_within(it, &place)).peekable();
        if beneath.peek().is_none() {
            view.links.insert(place, Path::new(DEFAULTS).join(path));
        } else if beneath.all(|it| it.as_os_str() != place.as_os_str()) {
            // Something else is mounted in there, so it must be a real folder.
            let entries = fs::read_dir(copy.real.join(&path))
                .into_iter()
                .flatten()
                .flatten();
            pending.extend(entries.map(|entry| path.join(entry.file_name())));
        }
    }
    view.defaults = Some((copy.real, Bind::of(&copy.metadata, Origin::System)));
    Some(())
}

/// Changes nothing unless every entry is as it was.
fn in_place(view: &mut View, entries: &[Entry]) -> Option<()> {
    let etc = fumehood_sys::files::open(CWD, ETC, OFlags::PATH).ok()?;
    let (mut binds, mut others, mut whole) = (Vec::new(), Vec::new(), None::<&Path>);
    for Entry(path, kind, changed) in entries {
        path.components()
            .all(|it| matches!(it, Component::Normal(_)))
            .then_some(())?;
        let is_covered = whole.is_some_and(|folder| is_within(path, folder));
        if let Kind::File | Kind::Folder = kind {
            let flags = rustix::fs::AtFlags::SYMLINK_NOFOLLOW;
            let stat = rustix::fs::statat(&etc, path.as_os_str().as_bytes(), flags).ok()?;
            let now = stat
                .st_ctime
                .wrapping_mul(1_000_000_000)
                .wrapping_add(stat.st_ctime_nsec.try_into().ok()?);
            (now == *changed).then_some(())?;
            if !is_covered {
                binds.push((
                    Path::new(ETC).join(path),
                    Bind::of_stat(&stat, Origin::System),
                ));
                whole = Some(path);
            }
        } else if !is_covered {
            others.push((Path::new(ETC).join(path), kind));
        }
    }
    for (path, bind) in binds {
        view.binds.entry(path).or_insert(bind);
    }
    for (path, kind) in others {
        match kind {
            Kind::Link(target) => drop(view.links.insert(path, target.clone())),
            _ => view.listed.push(path),
        }
    }
    Some(())
}
