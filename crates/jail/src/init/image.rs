//! Mounts an image as the root, beneath a layer that is the sandbox's own.
//!
//! Until the pivot, a link in it could lead to the host's files. So none is followed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use fumehood_plan::Plan;
use fumehood_plan::rules::git::read_open;
use fumehood_plan::storage::ROOT;
use fumehood_plan::view::NewFile;
use fumehood_policy::Unpacked;
use fumehood_sys::files::open_without_links;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::overlay::{self, Layers, attach};
use super::stored;

/// Where a tmpfs holds the scratch and the root's own layer, if there is no store.
pub const TMPFS: &str = "tmpfs";
const MAX_ACCOUNTS_BYTES: u64 = 16 << 20;

fn make(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    fs::DirBuilder::new().mode(0o755).create(&path)?;
    open_without_links(CWD, path.as_ref())
}

/// Call it in the empty root, which it leaves for the image's. Returns that, and the scratch if that is in
/// the [`TMPFS`].
pub fn enter(
    plan: &Plan,
    image: &Unpacked,
    cache: &OwnedFd,
    store: Option<&OwnedFd>,
) -> io::Result<(OwnedFd, Option<OwnedFd>)> {
    attach(cache, &make("cache")?)?;
    let (mut layers, scratch) = match plan.storage.as_ref().zip(store) {
        Some((storage, store)) => (stored::layers(plan, storage, store, ROOT)?, None),
        None => {
            let part = |name| make(Path::new(TMPFS).join(name));
            let layers = Layers {
                lower: Vec::new(),
                upper: part("upper")?,
                work: part("work")?,
                is_volatile: false,
            };
            (layers, Some(part("scratch")?))
        }
    };
    for layer in &image.layers {
        layers.lower.push(open_without_links(cache, layer)?);
    }
    if layers.lower.is_empty() {
        layers.lower.push(make("empty")?);
    }
    overlay::mount(&layers, &make(ROOT)?)?;
    let root = open_without_links(CWD, ROOT)?;
    rustix::process::fchdir(&root)?;
    // Root would not be bound by these modes, and has no capability here.
    let closed = image
        .closed
        .iter()
        .filter(|_| plan.policy.process.is_root());
    for path in closed.chain(&plan.view.other_home) {
        let _ = open_to_its_owner(path.strip_prefix("/").unwrap_or(path));
    }
    Ok((root, scratch))
}

fn open_to_its_owner(place: &Path) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat2(
        CWD,
        place,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH,
    )?);
    let found = file.metadata()?;
    let mode = found.mode() & 0o1777 | if found.is_dir() { 0o700 } else { 0o600 };
    if mode != found.mode() & 0o1777 {
        fs::set_permissions(
            format!("/proc/self/fd/{}", file.as_raw_fd()),
            fs::Permissions::from_mode(mode),
        )?;
    }
    Ok(())
}

/// Adds the line, unless one has its id. It is only a convenience, so whatever is in the way stays.
pub fn add_account(line: &NewFile, place: &Path) -> io::Result<()> {
    let open = |flags, mode| {
        let flags = flags | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::openat2(CWD, place, flags, mode, ResolveFlags::NO_SYMLINKS).map(File::from)
    };
    let listed = match open(OFlags::RDONLY, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => Vec::new(),
        opened => read_open(&opened?, MAX_ACCOUNTS_BYTES)?,
    };
    let id = |line: &[u8]| line.split(|it| *it == b':').nth(2).map(Vec::from);
    if listed
        .split(|it| *it == b'\n')
        .any(|it| id(it) == id(&line.contents))
    {
        return Ok(());
    }
    let gap = if listed.last().is_none_or(|it| *it == b'\n') {
        ""
    } else {
        "\n"
    };
    let mut file = open(
        OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE,
        Mode::from(line.mode),
    )?;
    file.write_all(&[gap.as_bytes(), &line.contents].concat())
}
