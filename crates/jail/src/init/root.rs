//! Builds the sandbox's root, moves into it, and confirms it.

use std::collections::btree_map::Entry;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::{CWD, Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, UnmountFlags,
};

use super::{landlock, lockdown, masks};
use crate::identity::Identity;
use crate::plan::view::{NewFile, Origin, View};
use crate::plan::{Plan, Purpose, SCRATCH, account_files};
use crate::refusal::{Refusal, Step, confirm};
use crate::sources::{self, Trees};
use crate::sys::{files, mount};

const FILES: Control = Control::Filesystem;
pub const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];
const OWN_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/tmp", "../tmp"),
];
/// What is mounted over a file to blank it.
const EMPTY: &str = "/dev/.empty";
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Adds the second layer. Returns its rules too, if the kernel has Landlock.
pub fn seal(plan: &Plan, host_root: OwnedFd) -> Result<(ControlReport, Option<OwnedFd>), Refusal> {
    let (rules, evidence) = landlock::restrict(&plan.view, host_root)?.unzip();
    let report = match evidence {
        Some(evidence) => ControlReport::new(State::Enforced, "Landlock", evidence),
        None => ControlReport::new(
            State::Enforced,
            "",
            "no Landlock of ABI 2 or later is offered",
        ),
    };
    Ok((report, rules))
}

/// Until the pivot, an absolute path is the host's and a relative one is the new root's.
pub fn inside(path: &(impl AsRef<Path> + ?Sized)) -> &Path {
    path.as_ref().strip_prefix("/").unwrap_or(path.as_ref())
}

/// Adds to `trees` the rest of the view. Call it with the caller's uid, which can pass through the
/// caller's home.
pub fn open_trees(view: &View, mut trees: Trees) -> Result<Trees, Refusal> {
    for (path, bind) in &view.binds {
        if let Entry::Vacant(slot) = trees.entry(path.clone()) {
            slot.insert(
                sources::open_tree(path, bind, None)
                    .step(FILES, format_args!("open {}", path.display()))?,
            );
        }
    }
    Ok(trees)
}

/// A new root with nothing of the host's in it, which is the working folder.
pub struct Empty {
    root: OwnedFd,
    host_root: OwnedFd,
}

pub fn make_empty(plan: &Plan, identity: &Identity) -> Result<Empty, Refusal> {
    let view = &plan.view;
    let host_root = files::open(CWD, "/", OFlags::PATH).step(FILES, "open the host's root")?;
    lockdown::assume(identity)?;

    let umask = rustix::process::umask(Mode::from(0o022));
    let root = enter_empty_root()
        .step(FILES, "mount a new root")
        .map_err(Refusal::blocked)?;
    mount_scratch(view, plan.ceilings.disk).step(Control::Disk, "mount the scratch")?;
    mount_dev().step(FILES, "mount /dev")?;
    mount_proc(plan, identity).step(Control::Processes, "mount /proc").map_err(|refusal| {
        refusal.blocked().fix("parts of /proc are masked here, as in a container: unmask them, as with Docker's --security-opt systempaths=unconfined")
    })?;
    // All that is created comes first, so that nothing can be created in a host folder.
    furnish(view, identity)?;
    masks::prepare(&plan.rules)?;
    rustix::process::umask(umask);
    mount::make_read_only(&root).step(FILES, "make the root read-only")?;
    Ok(Empty { root, host_root })
}

/// `moved` is called once absolute paths lead into the new root, while the old is still to be
/// detached, which is slow. It is given the old one, only to show that Landlock would refuse it.
pub fn fill(
    Empty { root, host_root }: Empty,
    plan: &Plan,
    trees: Trees,
    moved: impl FnOnce(OwnedFd),
) -> Result<ControlReport, Refusal> {
    let view = &plan.view;
    for (path, tree) in &trees {
        attach(tree, path).step(FILES, format_args!("mount {}", path.display()))?;
    }
    let masked = masks::apply(&plan.rules)?;
    // The names of the caller's keys show there.
    let keys = Some(Path::new("/proc/keys")).filter(|keys| inside(keys).exists());
    for path in view.blanks.iter().map(AsRef::as_ref).chain(keys) {
        rustix::mount::mount_bind(inside(EMPTY), inside(path))
            .step(FILES, format_args!("blank {}", path.display()))?;
    }

    // The old root ends up on top of the new one, from where it is detached.
    rustix::process::pivot_root(".", ".").step(FILES, "move to the new root")?;
    moved(host_root);
    rustix::mount::unmount(".", UnmountFlags::DETACH).step(FILES, "detach the host's root")?;
    rustix::process::chdir(&plan.directory)
        .step(FILES, format_args!("enter {}", plan.directory.display()))?;
    let evidence = read_back(&root, view, &trees, &masked)?;
    Ok(ControlReport::new(
        State::Enforced,
        "a mount namespace",
        evidence,
    ))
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
    for folder in [
        "/dev", "/dev/pts", "/dev/shm", "/etc", "/proc", "/tmp", "/var", SCRATCH,
    ] {
        fs::create_dir(inside(folder))?;
    }
    Ok(root)
}

fn mount_scratch(view: &View, size: Option<u64>) -> io::Result<()> {
    // Empty files cost memory but no space, so they have a limit of their own. 0 is none.
    let inodes = size.map_or(0, |size| (size / 1024).clamp(4096, 1 << 30));
    let options = format!("mode=755,size={},nr_inodes={inodes}", size.unwrap_or(0));
    rustix::mount::mount(
        "tmpfs",
        inside(SCRATCH),
        "tmpfs",
        INERT,
        std::ffi::CString::new(options)?.as_c_str(),
    )?;
    fs::create_dir(inside(&view.home()))?;
    fs::create_dir(inside(&view.work()))?;
    for (name, place) in [("tmp", "/tmp"), ("shm", "/dev/shm")] {
        let folder = inside(SCRATCH).join(name);
        fs::create_dir(&folder)?;
        rustix::fs::chmod(&folder, Mode::from(0o1777))?;
        rustix::mount::mount_bind(&folder, inside(place))?;
    }
    Ok(())
}

fn mount_dev() -> io::Result<()> {
    for device in DEVICES {
        make_empty_file(inside(device))?;
        rustix::mount::mount_bind(*device, inside(device))?;
    }
    make_empty_file(inside(EMPTY))?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(rustix::mount::mount(
        "devpts",
        "dev/pts",
        "devpts",
        flags,
        c"newinstance,ptmxmode=666,mode=620,max=256",
    )?)
}

fn mount_proc(plan: &Plan, identity: &Identity) -> io::Result<()> {
    // A template stays above its jobs' pid namespaces, in the host's.
    if plan.purpose == Purpose::Template {
        return Ok(rustix::mount::mount_bind_recursive("/proc", "proc")?);
    }
    let mut flags = INERT | MountFlags::NOEXEC;
    // Root needs no capability to write to /proc/sys.
    flags.set(MountFlags::RDONLY, identity.is_host_root);
    Ok(rustix::mount::mount("proc", "proc", "proc", flags, None)?)
}

fn make_empty_file(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(
        CWD,
        path,
        rustix::fs::FileType::RegularFile,
        Mode::from(0o444),
        0,
    )?)
}

/// Runs `create`, after making the folders above `place` if it needs them. What exists will do.
fn with_parents(place: &Path, create: impl Fn(&Path) -> io::Result<()>) -> Result<(), Refusal> {
    match (create(place), place.parent()) {
        (Err(error), _) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| create(place))
        }
        (created, _) => created,
    }
    .step(
        FILES,
        format_args!("create {} in the sandbox", place.display()),
    )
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

/// Creates files, mount points and, last so that none is followed, links.
fn furnish(view: &View, identity: &Identity) -> Result<(), Refusal> {
    let accounts = account_files(identity.inside.uid, identity.inside.gid, &view.home());
    for file in view.files.iter().chain(&accounts) {
        create(file, inside(&file.path))?;
    }
    for (path, bind) in &view.binds {
        with_parents(inside(path), |path| {
            if bind.metadata.is_dir() {
                fs::create_dir(path)
            } else {
                make_empty_file(path)
            }
        })?;
    }
    let own_links = OWN_LINKS
        .iter()
        .map(|(link, target)| (Path::new(link), Path::new(target)));
    for (link, target) in view
        .links
        .iter()
        .map(|(link, target)| (link.as_path(), target.as_path()))
        .chain(own_links)
    {
        with_parents(inside(link), |link| {
            std::os::unix::fs::symlink(target, link)
        })?;
    }
    Ok(())
}

pub fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    let target = sources::open_without_links(CWD, inside(path))?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", target, "", flags)?)
}

fn is_read_only(mount: impl AsFd) -> Result<bool, Refusal> {
    let status = rustix::fs::fstatvfs(mount).step(FILES, "read a mount's flags back")?;
    Ok(status.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn read_back(
    root: &OwnedFd,
    view: &View,
    trees: &Trees,
    masked: &[&Path],
) -> Result<String, Refusal> {
    let examine =
        |path: &Path| fs::metadata(path).step(FILES, format_args!("examine {}", path.display()));
    let new_root = rustix::fs::fstat(root)
        .step(FILES, "examine the new root")?
        .st_dev;
    // ".." would step onto the host's root if that were still mounted on top.
    for path in ["/", "/.."] {
        confirm(
            FILES,
            examine(Path::new(path))?.dev() == new_root,
            "the host's root is still in reach",
        )?;
    }
    confirm(FILES, is_read_only(root)?, "the root is writable")?;
    let mut writable = 0;
    for ((path, bind), tree) in view.binds.iter().zip(trees.values()) {
        let seen = examine(path)?;
        let same = (seen.dev(), seen.ino()) == (bind.metadata.dev(), bind.metadata.ino());
        confirm(
            FILES,
            same,
            format_args!(
                "{} changed while the sandbox was being built",
                path.display()
            ),
        )?;
        if bind.origin == Origin::Write {
            writable += 1;
        } else {
            confirm(
                FILES,
                is_read_only(tree)?,
                format_args!("{} is writable", path.display()),
            )?;
        }
    }
    for path in &view.blanks {
        confirm(
            FILES,
            examine(path)?.dev() == new_root,
            format_args!("{} is not blanked", path.display()),
        )?;
    }
    Ok(format!(
        "the root is a new read-only tmpfs and the host's is detached; {} host paths read back as read-only; {writable} granted writable{}",
        trees.len() - writable,
        masks::read_back(masked, new_root)?
    ))
}
