//! Mounts what a sandbox keeps in the store. Its own earlier commands have had all of that.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::storage::{PROJECT, SCRATCH, Storage};
use fumehood_plan::{Plan, Purpose, names};
use fumehood_policy::Control;
use fumehood_sys::files::open_without_links;
use rustix::fs::CWD;
use rustix::mount::UnmountFlags;

use super::overlay::{self, Layers};

const FILES: Control = Control::Filesystem;
/// Where the whole store is while the root is built. Overlayfs takes only layers that are mounted.
const STORE: &str = "dev/.store";
/// The mounts of a root that are parts of its scratch.
const PARTS: [&str; 3] = ["sandbox", "tmp", "dev/shm"];

/// The mount that holds a place in the new root, if an image or an earlier command chose what is in it.
pub fn part_holding(plan: &Plan, place: &Path) -> Option<&'static Path> {
    let is_in = |part: &str| place.starts_with(part) && place != Path::new(part);
    let has_image = plan.view.has_an_image();
    (has_image || plan.storage.is_some()).then_some(())?;
    match PARTS
        .into_iter()
        .find(|part| is_in(part) && !(has_image && *part == "tmp"))
    {
        Some(part) => plan.storage.as_ref().map(|_| part.as_ref()),
        None => {
            (has_image && !is_in("dev") && !is_in("sys") && !is_in("proc")).then_some("".as_ref())
        }
    }
}

/// The paths from just beneath `top` down to `place`.
fn steps<'a>(top: &'a Path, place: &'a Path) -> Vec<&'a Path> {
    let mut steps = Vec::from_iter(place.ancestors().take_while(|step| *step != top));
    steps.reverse();
    steps
}

/// Removes whatever is no folder on the way to `place`. A link there would lead to the host's files.
pub fn clear_the_way(top: &Path, place: &Path, is_folder: bool) -> io::Result<()> {
    for step in steps(top, place) {
        let found = match step.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        let mode = found.permissions().mode();
        if found.is_dir() && mode & 0o700 != 0o700 {
            fs::set_permissions(step, fs::Permissions::from_mode(mode & 0o1777 | 0o700))?;
        } else if found.is_symlink() || (!found.is_dir() && (is_folder || step != place)) {
            fs::remove_file(step)?;
        }
    }
    Ok(())
}

/// Whether a file can be made at `place` without following a link. If not, the command's own choice stays.
pub fn has_a_plain_way(top: &Path, place: &Path) -> bool {
    let is_open =
        |found: fs::Metadata| found.is_dir() && found.permissions().mode() & 0o300 == 0o300;
    let folders = steps(top, place.parent().unwrap_or(top));
    folders.iter().all(|step| {
        step.symlink_metadata()
            .map_or_else(|error| error.kind() == io::ErrorKind::NotFound, is_open)
    })
}

/// `store` is a detached mount of the whole store. Call it in the empty root.
pub fn attach_store(store: &OwnedFd) -> Result<(), Refusal> {
    let attach = || {
        fs::create_dir_all(STORE)
            .and_then(|()| overlay::attach(store, &open_without_links(CWD, STORE)?))
    };
    attach()
        .step(FILES, "mount the store")
        .map_err(Refusal::blocked)
}

fn open(storage: &Storage, store: &OwnedFd, folder: &Path) -> io::Result<OwnedFd> {
    open_without_links(
        store,
        folder
            .strip_prefix(&storage.store)
            .map_err(io::Error::other)?,
    )
}

pub fn layers(plan: &Plan, storage: &Storage, store: &OwnedFd, part: &str) -> io::Result<Layers> {
    let overlays = storage
        .overlays
        .as_ref()
        .ok_or(io::ErrorKind::Unsupported)?;
    let of = |layer: &PathBuf| open(storage, store, &layer.join(part));
    Ok(Layers {
        lower: overlays.frozen.iter().map(of).collect::<Result<_, _>>()?,
        upper: of(&storage.top)?,
        work: of(&overlays.work)?,
        is_volatile: plan.purpose == Purpose::Run,
    })
}

pub fn mount_scratch(
    plan: &Plan,
    storage: &Storage,
    store: &OwnedFd,
    place: &Path,
) -> Result<(), Refusal> {
    let mount = || {
        let target = open_without_links(CWD, place)?;
        match storage.overlays {
            Some(_) => overlay::mount(&layers(plan, storage, store, SCRATCH)?, &target),
            None => {
                overlay::bind(&open(storage, store, &storage.top.join(SCRATCH))?, &target).map(drop)
            }
        }
    };
    mount()
        .step(FILES, "mount the stored scratch")
        .map_err(Refusal::blocked)
}

/// Covers the project, which is mounted read-only at `place`.
pub fn mount_copy(
    plan: &Plan,
    storage: &Storage,
    store: &OwnedFd,
    place: &Path,
) -> Result<(), Refusal> {
    let mount = || {
        let target = open_without_links(CWD, place)?;
        if storage.overlays.is_none() {
            return overlay::bind(
                &open(storage, store, &storage.top.join(SCRATCH).join(PROJECT))?,
                &target,
            )
            .map(drop);
        }
        let mut layers = layers(plan, storage, store, PROJECT)?;
        layers.lower.push(target.try_clone()?);
        overlay::mount(&layers, &target)
    };
    mount()
        .step(FILES, "mount the private copy")
        .map_err(Refusal::blocked)
}

/// Call it in the new root. Without the handle, the user's later edits are only slower to show.
pub fn pick_copy(plan: &Plan) -> Option<OwnedFd> {
    let is_overlay = plan.storage.as_ref()?.overlays.is_some();
    let project =
        (plan.view.private_copy()).filter(|_| is_overlay && plan.purpose == Purpose::Lasting)?;
    overlay::pick(project).ok()
}

pub fn detach_store() -> Result<(), Refusal> {
    rustix::mount::unmount(STORE, UnmountFlags::DETACH).step(FILES, "detach the store")
}

/// Call it in the new root. `root` is the device of the generated files.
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
