//! Mounts what a sandbox keeps in the store. Its own earlier commands have had all of that.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::storage::{PROJECT, SCRATCH, Storage};
use fumehood_plan::{Plan, Purpose, names};
use fumehood_policy::Control;
use fumehood_sys::files;
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

const FILES: Control = Control::Filesystem;
/// Where the whole store is while the root is built. Overlayfs takes only layers that are mounted.
const STORE: &str = "dev/.store";
/// The mounts of a root that are parts of its scratch.
const PARTS: [&str; 3] = ["sandbox", "tmp", "dev/shm"];

/// The part of the scratch that holds a place in the new root.
pub fn part_holding(place: &Path) -> Option<&'static Path> {
    let mut parts = PARTS.into_iter().map(Path::new);
    parts.find(|part| place.starts_with(part) && place != *part)
}

/// The paths from just beneath `top` down to `place`.
fn steps<'a>(top: &'a Path, place: &'a Path) -> Vec<&'a Path> {
    let mut steps = Vec::from_iter(place.ancestors().take_while(|step| *step != top));
    steps.reverse();
    steps
}

/// Removes whatever is no folder on the way to `place`. A link there would lead to the host's files.
pub fn clear_the_way(top: &Path, place: &Path, is_folder: bool) {
    for step in steps(top, place) {
        let Ok(found) = step.symlink_metadata() else {
            return;
        };
        let mode = found.permissions().mode();
        if found.is_dir() && mode & 0o700 != 0o700 {
            let _ = fs::set_permissions(step, fs::Permissions::from_mode(mode & 0o1777 | 0o700));
        } else if found.is_symlink() || (!found.is_dir() && (is_folder || step != place)) {
            let _ = fs::remove_file(step);
        }
    }
}

/// Whether a file can be made at `place` without following a link. If not, the command's own choice stays.
pub fn has_a_plain_way(top: &Path, place: &Path) -> bool {
    let is_open =
        |found: fs::Metadata| found.is_dir() && found.permissions().mode() & 0o300 == 0o300;
    let folders = steps(top, place.parent().unwrap_or(top));
    folders
        .iter()
        .all(|step| step.symlink_metadata().map_or(true, is_open))
}

fn attach(tree: &OwnedFd, place: &Path) -> io::Result<()> {
    let target = files::open_without_links(CWD, place)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", target, "", flags)?)
}

fn open(storage: &Storage, folder: &Path) -> io::Result<OwnedFd> {
    let within = folder
        .strip_prefix(&storage.store)
        .map_err(io::Error::other)?;
    files::open_without_links(CWD, Path::new(STORE).join(within))
}

fn bind(folder: &OwnedFd, place: &Path) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    attach(&rustix::mount::open_tree(folder, "", flags)?, place)
}

/// With `has_original`, what is at `place` becomes the lowest layer.
fn overlay(
    plan: &Plan,
    storage: &Storage,
    part: &str,
    place: &Path,
    has_original: bool,
) -> io::Result<()> {
    let overlays = storage
        .overlays
        .as_ref()
        .ok_or(io::ErrorKind::Unsupported)?;
    let (of, target) = (
        |layer: &PathBuf| open(storage, &layer.join(part)),
        files::open_without_links(CWD, place)?,
    );
    let (upper, work) = (of(&storage.top)?, of(&overlays.work)?);
    let frozen: Vec<_> = overlays.frozen.iter().map(of).collect::<Result<_, _>>()?;
    // Short, so that many fit in the options, and with no character that those would need escaped.
    let name = |folder: &OwnedFd| format!("/proc/self/fd/{}", folder.as_raw_fd());
    let lower = frozen
        .iter()
        .chain(iter::once(&target).filter(|_| has_original));
    let lower = Vec::from_iter(lower.map(name)).join(":");
    // Otherwise its end would wait until the whole disk is in step.
    let volatile = if plan.purpose == Purpose::Run {
        ",volatile"
    } else {
        ""
    };
    let (upper, work) = (name(&upper), name(&work));
    let options =
        format!("userxattr,index=off,lowerdir={lower},upperdir={upper},workdir={work}{volatile}");
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(rustix::mount::mount(
        "overlay",
        name(&target),
        "overlay",
        flags,
        CString::new(options)?.as_c_str(),
    )?)
}

/// `store` is a detached mount of the whole store.
pub fn mount_scratch(
    plan: &Plan,
    storage: &Storage,
    store: &OwnedFd,
    place: &Path,
) -> Result<(), Refusal> {
    let mount = || {
        fs::create_dir(STORE)?;
        attach(store, STORE.as_ref())?;
        match storage.overlays {
            Some(_) => overlay(plan, storage, SCRATCH, place, false),
            None => bind(&open(storage, &storage.top.join(SCRATCH))?, place),
        }
    };
    mount()
        .step(FILES, "mount the stored scratch")
        .map_err(Refusal::blocked)
}

/// Covers the project, which is mounted read-only at `place`.
pub fn mount_copy(plan: &Plan, storage: &Storage, place: &Path) -> Result<(), Refusal> {
    let mounted = match storage.overlays {
        Some(_) => overlay(plan, storage, PROJECT, place, true),
        None => open(storage, &storage.top.join(SCRATCH).join(PROJECT))
            .and_then(|copy| bind(&copy, place)),
    };
    mounted
        .step(FILES, "mount the private copy")
        .map_err(Refusal::blocked)
}

pub fn detach_store() -> Result<(), Refusal> {
    rustix::mount::unmount(STORE, UnmountFlags::DETACH).step(FILES, "detach the store")
}

/// Call it in the new root, whose device is `root`.
pub fn read_back(plan: &Plan, storage: &Storage, root: u64) -> Result<&'static str, Refusal> {
    let stat = |path: &Path| {
        rustix::fs::stat(path).step(FILES, format_args!("examine {}", path.display()))
    };
    let is_gone = stat(&Path::new("/").join(STORE))?.st_dev == root;
    confirm(FILES, is_gone, "the store is still in reach")?;
    let Some(project) = plan.view.private_copy() else {
        return Ok("; the store is detached");
    };
    let seen = stat(project)?;
    let is_copy = match storage.overlays {
        Some(_) => {
            let is_original = plan
                .view
                .binds
                .get(project)
                .is_some_and(|it| it.inode == (seen.st_dev, seen.st_ino));
            !is_original
                && rustix::fs::statfs(project)
                    .is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC)
        }
        None => {
            let copy = stat(&Path::new(names::SCRATCH).join(PROJECT))?;
            (copy.st_dev, copy.st_ino) == (seen.st_dev, seen.st_ino)
        }
    };
    confirm(FILES, is_copy, "the workspace is not the private copy")?;
    Ok("; the store is detached; the workspace reads back as a private copy")
}
