//! A sandbox's own root, as one ordered list. A later entry goes in or over an earlier one.

use std::borrow::Cow;
use std::fs::Metadata;
use std::path::Path;

use crate::names::{DEFAULTS, DEVICES, SCRATCH};
use crate::plan::{Plan, Purpose};
use crate::system::account_files;
use crate::view::{Bind, NewFile};

const OWN_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/tmp", "../tmp"),
];

pub struct Mount<'a> {
    pub target: Cow<'a, Path>,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    Folder {
        mode: u32,
    },
    File(Cow<'a, NewFile>),
    Link(&'a Path),
    /// `None` is no limit.
    Tmpfs {
        bytes: Option<u64>,
    },
    /// The scratch in the store.
    Stored,
    Devpts,
    /// That of the sandbox's own pid namespace.
    Proc,
    /// A folder that an earlier entry made.
    Alias(&'a Path),
    /// The host's own at the same path, as it is.
    Shared {
        is_dir: bool,
    },
    /// The host's own at the same path, read-only unless it is granted for writing, or a private copy of it.
    Host(&'a Bind),
    /// The copy of the packages' settings, from this folder.
    Defaults(&'a Path),
    /// Over a file that exists.
    Cover(&'a NewFile),
    /// An empty file, over one that exists.
    Blank,
    /// What nobody may open, with the size and time of what it covers.
    Mask(&'a Metadata),
    /// The same, but it opens and shows blank lines.
    OpenMask(&'a Metadata),
}

/// `uid` and `gid` are the command's, as it sees them.
pub fn list(plan: &Plan, uid: u32, gid: u32) -> Vec<Mount<'_>> {
    let view = &plan.view;
    let mut mounts = Vec::new();
    let mut add = |target, source| mounts.push(Mount { target, source });
    let at = |path| Cow::Borrowed(Path::new(path));
    for folder in ["/dev", "/etc", "/var"] {
        add(at(folder), Source::Folder { mode: 0o755 });
    }
    let bytes = plan.ceilings.disk;
    let scratch = plan
        .storage
        .as_ref()
        .map_or(Source::Tmpfs { bytes }, |_| Source::Stored);
    add(at(SCRATCH), scratch);
    for folder in [view.home(), view.work()] {
        add(folder.into(), Source::Folder { mode: 0o755 });
    }
    for (folder, alias) in [("/sandbox/tmp", "/tmp"), ("/sandbox/shm", "/dev/shm")] {
        add(at(folder), Source::Folder { mode: 0o1777 });
        add(at(alias), Source::Alias(Path::new(folder)));
    }
    for device in DEVICES {
        add(at(device), Source::Shared { is_dir: false });
    }
    add(at("/dev/pts"), Source::Devpts);
    // A template stays above its jobs' pid namespaces, in the host's.
    let is_template = plan.purpose == Purpose::Template;
    add(
        at("/proc"),
        if is_template {
            Source::Shared { is_dir: true }
        } else {
            Source::Proc
        },
    );
    let accounts = account_files(uid, gid, &view.home()).map(Cow::Owned);
    for file in view.files.iter().map(Cow::Borrowed).chain(accounts) {
        add(file.path.clone().into(), Source::File(file));
    }
    if let Some((folder, _)) = &view.defaults {
        add(at(DEFAULTS), Source::Defaults(folder));
    }
    for file in &view.covers {
        add((&file.path).into(), Source::Cover(file));
    }
    for (path, bind) in &view.binds {
        add(path.into(), Source::Host(bind));
    }
    for (path, hidden) in &plan.rules.masked {
        let source = if plan.rules.opens(path) {
            Source::OpenMask
        } else {
            Source::Mask
        };
        add(path.into(), source(hidden));
    }
    // The names of the caller's keys show there.
    let keys = Some(Path::new("/proc/keys")).filter(|keys| keys.exists());
    for path in view.blanks.iter().map(AsRef::as_ref).chain(keys) {
        add(path.into(), Source::Blank);
    }
    // Last, so that none is followed while the rest is made.
    for (link, target) in &view.links {
        add(link.into(), Source::Link(target));
    }
    for (link, target) in &view.home_links {
        add(view.home().join(link).into(), Source::Link(target));
    }
    for (link, target) in OWN_LINKS {
        add(at(link), Source::Link(Path::new(target)));
    }
    mounts
}
