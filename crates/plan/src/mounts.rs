//! A sandbox's own root, as one ordered list. A later entry goes in or over an earlier one.

use std::borrow::Cow;
use std::fs::Metadata;
use std::path::Path;

use crate::names::{DEFAULTS, DEVICES, EMPTY, MASKS, SCRATCH};
use crate::plan::{Plan, Purpose};
use crate::system::{account_files, account_lines};
use crate::view::{Bind, NewFile};

const OWN_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/tmp", "../tmp"),
];

/// What a command can change, or is its sandbox's alone.
const FRESH: [&str; 5] = [SCRATCH, "/tmp", "/dev/shm", "/dev/pts", "/proc"];

pub struct Mount<'a> {
    pub target: Cow<'a, Path>,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    Folder {
        mode: u32,
    },
    /// A folder of the generated files, which is read-only, over an image's.
    Generated,
    File(Cow<'a, NewFile>),
    /// A line for an image's list of accounts, unless that has its id.
    Account(NewFile),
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
    /// What an earlier entry made.
    Alias(Cow<'a, Path>),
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
    let has_image = view.has_an_image();
    for &folder in if has_image {
        ["/dev", "/sys"].as_slice()
    } else {
        &["/dev", "/etc", "/var"]
    } {
        add(
            at(folder),
            if has_image {
                Source::Generated
            } else {
                Source::Folder { mode: 0o755 }
            },
        );
    }
    let bytes = plan.ceilings.disk;
    let scratch = plan
        .storage
        .as_ref()
        .map_or(Source::Tmpfs { bytes }, |_| Source::Stored);
    add(at(SCRATCH), scratch);
    for folder in [view.home(), view.work()]
        .into_iter()
        .chain(view.image_directory.clone())
    {
        add(folder.into(), Source::Folder { mode: 0o755 });
    }
    for (folder, alias) in [("/sandbox/tmp", "/tmp"), ("/sandbox/shm", "/dev/shm")] {
        if has_image && alias == "/tmp" {
            add(at(alias), Source::Folder { mode: 0o1777 });
            continue;
        }
        add(at(folder), Source::Folder { mode: 0o1777 });
        add(at(alias), Source::Alias(at(folder)));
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
    for file in &view.files {
        add((&file.path).into(), Source::File(Cow::Borrowed(file)));
    }
    let accounts = if has_image {
        account_lines
    } else {
        account_files
    };
    for file in accounts(uid, gid, &view.home()) {
        let target = file.path.clone().into();
        add(
            target,
            if has_image {
                Source::Account(file)
            } else {
                Source::File(Cow::Owned(file))
            },
        );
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

/// One list as two: a read-only root that many sandboxes can share, and what each then adds to it.
pub struct Parts<'a> {
    /// It has the host's /proc, without which the kernel would refuse a new one.
    pub shared: Vec<Mount<'a>>,
    pub fresh: Vec<Mount<'a>>,
}

/// `None` if the root holds anything that belongs to one sandbox or one moment.
pub fn split(plan: &Plan, uid: u32, gid: u32) -> Option<Parts<'_>> {
    let view = &plan.view;
    let is_plain = plan.storage.is_none() && !view.has_an_image() && view.grants().next().is_none();
    (is_plain && plan.is_self_contained()).then_some(())?;
    let (mut shared, mut fresh) = (Vec::new(), Vec::new());
    for Mount { target, source } in list(plan, uid, gid) {
        let Some(place) = FRESH.iter().find(|place| target.starts_with(place)) else {
            shared.push(Mount { target, source });
            continue;
        };
        let mut share = |target, source| shared.push(Mount { target, source });
        if target == Path::new(place) {
            let stand_in = match source {
                Source::Proc => Source::Shared { is_dir: true },
                _ => Source::Folder { mode: 0o755 },
            };
            share(target.clone(), stand_in);
        }
        let source = match source {
            Source::Blank => Source::Alias(Path::new(EMPTY).into()),
            Source::Cover(file) => {
                let kept = Path::new(MASKS).join(target.file_name()?);
                share(kept.clone().into(), Source::File(Cow::Borrowed(file)));
                Source::Alias(kept.into())
            }
            own @ (Source::Folder { .. }
            | Source::File(_)
            | Source::Link(_)
            | Source::Tmpfs { .. }
            | Source::Devpts
            | Source::Proc
            | Source::Alias(_)) => own,
            _ => return None,
        };
        fresh.push(Mount { target, source });
    }
    Some(Parts { shared, fresh })
}
