//! Builds the sandbox's root, and moves into it.

use std::collections::btree_map::Entry;
use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use fumehood_plan::Plan;
use fumehood_plan::mounts::{Mount, Source};
use fumehood_plan::names::EMPTY;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::view::{NewFile, Origin, View};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::{files, mount};
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};

use super::root_evidence::{is_read_only, read_back};
use super::{image, masks, overlay, privileges, stored};
use crate::identity::Identity;
use crate::sources::{self, Trees};

const FILES: Control = Control::Filesystem;
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Until the pivot, an absolute path is the host's and a relative one is the new root's.
fn inside(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Adds to `trees` the rest of the view. Call it with the caller's uid, which can pass through the
/// caller's home.
pub fn open_trees(view: &View, mut trees: Trees) -> Result<Trees, Refusal> {
    let defaults = view.defaults.iter().map(|(path, bind)| (path, bind));
    for (path, bind) in view.binds.iter().chain(defaults) {
        if let Entry::Vacant(slot) = trees.entry(path.clone()) {
            slot.insert(
                sources::open_tree(path, bind, None)
                    .step(FILES, format_args!("open {}", path.display()))?,
            );
        }
    }
    Ok(trees)
}

/// Detached mounts of fumehood's own folders, which the sandbox never sees whole.
#[derive(Default)]
pub struct Stores {
    sandboxes: Option<OwnedFd>,
    images: Option<OwnedFd>,
}

/// Takes them out of `trees`, or else opens them, as [`open_trees`] does.
pub fn open_stores(plan: &Plan, trees: &mut Trees) -> Result<Stores, Refusal> {
    let mut open = |store: Option<&PathBuf>| {
        let opened = store.map(|it| {
            trees
                .remove(it)
                .map_or_else(|| sources::open_store(it, None), Ok)
        });
        opened.transpose().step(FILES, "open the store")
    };
    Ok(Stores {
        sandboxes: open(plan.storage.as_ref().map(|it| &it.store))?,
        images: open(plan.policy.unpacked().map(|it| &it.folder))?,
    })
}

/// Makes the whole root, and enters the working folder.
pub fn build(
    plan: &Plan,
    identity: &Identity,
    stores: Stores,
    trees: impl FnOnce() -> Result<Trees, Refusal>,
    moved: impl FnOnce(OwnedFd),
) -> Result<ControlReport, Refusal> {
    let mounts = fumehood_plan::mounts::list(plan, identity.inside.uid, identity.inside.gid);
    let report = build_from(&mounts, plan, identity, stores, trees, moved)?;
    enter_directory(plan).map(|()| report)
}

pub fn enter_directory(plan: &Plan) -> Result<(), Refusal> {
    let shown = plan.directory.display();
    match rustix::process::chdir(&plan.directory) {
        Err(Errno::NOENT | Errno::NOTDIR) if plan.policy.process.cwd.is_some() => {
            Err(Refusal::request(format!(
                "cannot start in {shown}: the sandbox has no such folder"
            ))
            .fix("check --cwd, or grant the folder with --read"))
        }
        entered => entered.step(FILES, format_args!("enter {shown}")),
    }
}

/// Runs the list, and moves this process into what it has made.
///
/// `trees` is asked once the host's folders are needed. `moved` is called once absolute paths lead into
/// the new root, while the old is still to be detached, which is slow. It is given the old one, only to
/// show that Landlock would refuse it.
pub fn build_from(
    mounts: &[Mount<'_>],
    plan: &Plan,
    identity: &Identity,
    stores: Stores,
    trees: impl FnOnce() -> Result<Trees, Refusal>,
    moved: impl FnOnce(OwnedFd),
) -> Result<ControlReport, Refusal> {
    let host_root = files::open(CWD, "/", OFlags::PATH).step(FILES, "open the host's root")?;
    privileges::assume(identity)?;

    // All that is created comes first, so that nothing can be created in a host folder.
    let umask = rustix::process::umask(Mode::empty());
    let generated = enter_empty_root()
        .step(FILES, "mount a new root")
        .map_err(Refusal::blocked)?;
    let store = plan.storage.as_ref().zip(stores.sandboxes.as_ref());
    store.map_or(Ok(()), |(_, store)| stored::attach_store(store))?;
    let (image, scratch) = enter_image(plan, identity, &stores)?;
    let mut sealed = Vec::new();
    for (number, mount) in mounts.iter().enumerate() {
        let place = inside(&mount.target);
        if make_way(plan, mount).step(
            FILES,
            format_args!("make way for {}", mount.target.display()),
        )? {
            create_target(mount, number)?;
        }
        let bind = |folder| {
            files::open_without_links(CWD, place).and_then(|target| overlay::bind(folder, &target))
        };
        let doing = format_args!("mount {}", mount.target.display());
        match (&mount.source, store, &scratch) {
            (Source::Stored, Some((storage, store)), _) => {
                stored::mount_scratch(plan, storage, store, place)?
            }
            (Source::Tmpfs { .. }, _, Some(scratch)) => drop(bind(scratch).step(FILES, doing)?),
            (Source::Generated, ..) => {
                let _ = rustix::fs::mkdirat(&generated, place, Mode::from(0o755));
                let folder = files::open_without_links(&generated, place).step(FILES, doing)?;
                let target = files::open_without_links(CWD, place).step(FILES, doing)?;
                sealed.push(overlay::bind(&folder, &target).step(FILES, doing)?);
            }
            _ => mount_own(mount, identity)?,
        }
    }
    with_parents(inside(Path::new(EMPTY)), make_empty_file)?;
    rustix::process::umask(umask);
    sealed.push(generated);
    sealed
        .iter()
        .try_for_each(mount::make_read_only)
        .step(FILES, "make the root read-only")?;

    let is_copied = |path: &Path| {
        plan.view
            .private_copy()
            .is_some_and(|it| path.starts_with(it))
    };
    let (trees, mut masked) = (trees()?, Vec::new());
    for (number, mount) in mounts.iter().enumerate() {
        let target = &*mount.target;
        let attached = match (&mount.source, trees.get(target)) {
            (Source::Host(_), Some(tree)) => attach(tree, target),
            (Source::Defaults(folder), _) => {
                (trees.get(*folder)).map_or(Ok(()), |tree| attach(tree, target))
            }
            (Source::Cover(_), _) => attach_own(&masks::place(number), target),
            (Source::Blank, _) => attach_own(inside(Path::new(EMPTY)), target),
            (Source::Mask(hidden) | Source::OpenMask(hidden), _) => {
                match attach_own(&masks::place(number), target) {
                    Err(_) if masks::is_out_of_reach(inside(target)) => Ok(()),
                    Err(_) if is_copied(target) && masks::is_replaced(inside(target), hidden) => {
                        Ok(())
                    }
                    attached => attached.map(|()| masked.push(target)),
                }
            }
            _ => Ok(()),
        };
        attached.step(FILES, format_args!("mount {}", target.display()))?;
        if let (Source::Host(bind), Some((storage, store))) = (&mount.source, store)
            && bind.origin == Origin::Copy
        {
            stored::mount_copy(plan, storage, store, inside(target))?;
        }
    }
    // Beside an image, the stores are in the empty root, which goes with the host's.
    (store.filter(|_| image.is_none())).map_or(Ok(()), |_| stored::detach_store())?;

    // The old root ends up on top of the new one, from where it is detached.
    rustix::process::pivot_root(".", ".").step(FILES, "move to the new root")?;
    moved(host_root);
    // Beside an image, the empty root is on top of that in turn.
    for _ in 0..=usize::from(image.is_some()) {
        rustix::mount::unmount(".", UnmountFlags::DETACH).step(FILES, "detach the host's root")?;
    }
    let evidence = read_back(&sealed, image.as_ref(), plan, &trees, &masked)?;
    Ok(ControlReport::new(
        State::Enforced,
        "a mount namespace",
        evidence,
    ))
}

/// Returns the root and the scratch, as [`image::enter`] does, if the plan has an image.
fn enter_image(
    plan: &Plan,
    identity: &Identity,
    stores: &Stores,
) -> Result<(Option<OwnedFd>, Option<OwnedFd>), Refusal> {
    let Some((unpacked, cache)) = plan.policy.unpacked().zip(stores.images.as_ref()) else {
        return Ok((None, None));
    };
    if plan.storage.is_none() {
        let tmpfs = Mount {
            target: Path::new(image::TMPFS).into(),
            source: Source::Tmpfs {
                bytes: plan.ceilings.disk,
            },
        };
        create_target(&tmpfs, 0).and_then(|()| mount_own(&tmpfs, identity))?;
    }
    let entered = image::enter(plan, unpacked, cache, stores.sandboxes.as_ref())
        .step(FILES, "mount the image");
    let fix = "keep XDG_CACHE_HOME and XDG_STATE_HOME on ext4, XFS or Btrfs, and allow overlayfs";
    entered
        .map(|(root, scratch)| (Some(root), scratch))
        .map_err(|refusal| refusal.fix(fix))
}

/// Undoes what an image or a stored scratch has in the way of a target. Returns whether to create that.
fn make_way(plan: &Plan, mount: &Mount<'_>) -> io::Result<bool> {
    let place = inside(&mount.target);
    let Some(part) = stored::part_holding(plan, place) else {
        return Ok(true);
    };
    let is_in_image = part.as_os_str().is_empty();
    match mount.source {
        // These describe this start.
        Source::File(_) if is_in_image && place.starts_with("etc") => {
            stored::clear_the_way(part, place, false)?;
            let _ = fs::remove_file(place);
        }
        Source::Folder { .. } if is_in_image => {
            return Ok(place != part && stored::has_a_plain_way(part, place));
        }
        Source::File(_) | Source::Link(_) => return Ok(stored::has_a_plain_way(part, place)),
        Source::Mask(_) | Source::OpenMask(_) | Source::Blank | Source::Account(_) => {}
        Source::Host(bind) => stored::clear_the_way(part, place, bind.is_dir())?,
        _ => stored::clear_the_way(part, place, true)?,
    }
    Ok(true)
}

pub fn create_target(mount: &Mount<'_>, number: usize) -> Result<(), Refusal> {
    let place = inside(&mount.target);
    match &mount.source {
        Source::Blank => Ok(()),
        Source::Mask(hidden) => {
            with_parents(&masks::place(number), |mask| masks::make(mask, hidden))
        }
        Source::OpenMask(hidden) => {
            with_parents(&masks::place(number), |mask| masks::make_open(mask, hidden))
        }
        Source::Cover(file) => create(file, &masks::place(number)),
        Source::File(file) => create(file, place),
        Source::Account(line) => image::add_account(line, place).or(Ok(())),
        Source::Link(target) => link(target, place),
        Source::Folder { mode } => with_parents(place, |place| make_folder(place, *mode)),
        Source::Shared { is_dir: false } => with_parents(place, make_empty_file),
        Source::Host(bind) if !bind.is_dir() => with_parents(place, make_empty_file),
        _ => with_parents(place, |place| make_folder(place, 0o755)),
    }
}

/// Mounts what holds no folder of the host's.
pub fn mount_own(mount: &Mount<'_>, identity: &Identity) -> Result<(), Refusal> {
    let (target, place) = (&*mount.target, inside(&mount.target));
    let new = |kind, flags, options: String| {
        let options = CString::new(options).unwrap_or_default();
        rustix::mount::mount(kind, place, kind, flags, options.as_c_str())
    };
    let doing = format_args!("mount {}", target.display());
    match mount.source {
        Source::Tmpfs { bytes } => {
            // Empty files cost memory but no space, so they have a limit of their own. 0 is none.
            let inodes = bytes.map_or(0, |size| (size / 1024).clamp(4096, 1 << 30));
            let options = format!("mode=755,size={},nr_inodes={inodes}", bytes.unwrap_or(0));
            new("tmpfs", INERT, options).step(Control::Disk, doing)
        }
        Source::Devpts => {
            let options = "newinstance,ptmxmode=666,mode=620,max=256".into();
            new("devpts", MountFlags::NOSUID | MountFlags::NOEXEC, options).step(FILES, doing)
        }
        Source::Proc => {
            new_proc(identity).and_then(|proc| attach(&proc, target)).step(Control::Processes, doing).map_err(|refusal| {
                refusal.blocked().fix("parts of /proc are masked here, as in a container: unmask them, as with Docker's --security-opt systempaths=unconfined")
            })
        }
        Source::Alias(ref made) => {
            rustix::mount::mount_bind(inside(made), place).step(FILES, doing)
        }
        Source::Shared { .. } => {
            rustix::mount::mount_bind_recursive(target, place).step(FILES, doing)
        }
        _ => Ok(()),
    }
}

/// It is not attached yet. The kernel makes one only while another is in sight.
pub fn new_proc(identity: &Identity) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen("proc", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, "source", "proc")?;
    rustix::mount::fsconfig_create(&context)?;
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    // Root needs no capability to write to /proc/sys.
    attributes.set(MountAttrFlags::MOUNT_ATTR_RDONLY, identity.is_host_root);
    Ok(rustix::mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}

fn enter_empty_root() -> io::Result<OwnedFd> {
    let tmpfs = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&tmpfs, "mode", "755")?;
    rustix::mount::fsconfig_create(&tmpfs)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    let root = rustix::mount::fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, inert)?;
    rustix::mount::move_mount(&root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    rustix::process::fchdir(&root)?;
    // Were this still a host folder, everything that follows would be created in it.
    if rustix::fs::stat(".")?.st_dev != rustix::fs::fstat(&root)?.st_dev {
        return Err(io::Error::other("the working folder did not change"));
    }
    Ok(root)
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::mkdir(path, Mode::from(mode))?)
}

fn make_empty_file(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(
        CWD,
        path,
        FileType::RegularFile,
        Mode::from(0o444),
        0,
    )?)
}

/// Runs `create`, after making the folders above `place` if it needs them. What exists will do.
fn with_parents(place: &Path, create: impl Fn(&Path) -> io::Result<()>) -> Result<(), Refusal> {
    match (create(place), place.parent()) {
        (Err(error), _) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(parent)
                .and_then(|()| create(place))
        }
        (created, _) => created,
    }
    .step(
        FILES,
        format_args!("create {} in the sandbox", place.display()),
    )
}

pub fn link(target: &Path, place: &Path) -> Result<(), Refusal> {
    with_parents(place, |link| std::os::unix::fs::symlink(target, link))
}

pub fn create(file: &NewFile, place: &Path) -> Result<(), Refusal> {
    with_parents(place, |place| {
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(file.mode)
            .open(place)?
            .write_all(&file.contents)
    })
}

pub fn clone_mount(file: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(rustix::mount::open_tree(CWD, file, flags)?)
}

fn attach_own(file: &Path, target: &Path) -> io::Result<()> {
    attach(&clone_mount(file)?, target)
}

fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    overlay::attach(tree, &files::open_without_links(CWD, inside(path))?)
}

/// A namespace's root may write some of its kernel's settings with no capability. Call it in the new root.
pub fn seal_the_kernels_settings() -> Result<(), Refusal> {
    let seal = || {
        let folder = files::open_without_links(CWD, "/proc/sys")?;
        overlay::bind(&folder, &folder).and_then(mount::make_read_only)?;
        files::open_without_links(CWD, "/proc/sys")
    };
    confirm(
        FILES,
        is_read_only(seal().step(FILES, "make /proc/sys read-only")?)?,
        "/proc/sys is writable",
    )
}
