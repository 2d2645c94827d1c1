//! Mounts by descriptor, so that no path is resolved twice.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use fumehood_sys::files;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, MountFlags, MoveMountFlags, OpenTreeFlags};

/// Each must be in a mount that is attached.
pub struct Layers {
    /// The top one first.
    pub lower: Vec<OwnedFd>,
    pub upper: OwnedFd,
    pub work: OwnedFd,
    /// Otherwise its end waits until the whole disk is in step.
    pub is_volatile: bool,
}

pub fn attach(tree: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", target, "", flags)?)
}

/// Returns the new mount, which has none of those beneath the folder.
pub fn bind(folder: &OwnedFd, target: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let mount = rustix::mount::open_tree(folder, "", flags)?;
    attach(&mount, target).map(|()| mount)
}

/// The host's /proc must still be in reach.
pub fn mount(layers: &Layers, target: &OwnedFd) -> io::Result<()> {
    // Numbers alone, so that hundreds fit in the one page that options have.
    let name = |folder: &OwnedFd| folder.as_raw_fd().to_string();
    let lower = Vec::from_iter(layers.lower.iter().map(name)).join(":");
    let (upper, work) = (name(&layers.upper), name(&layers.work));
    let volatile = if layers.is_volatile { ",volatile" } else { "" };
    let options = CString::new(format!(
        "userxattr,index=off,lowerdir={lower},upperdir={upper},workdir={work}{volatile}"
    ))?;
    let here = files::open(CWD, ".", OFlags::PATH)?;
    rustix::process::chdir("/proc/self/fd")?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    let mounted = rustix::mount::mount(
        "overlay",
        name(target),
        "overlay",
        flags,
        options.as_c_str(),
    );
    rustix::process::fchdir(here).and(mounted)?;
    // If overlayfs cannot make this folder, as on a full disk, it mounts read-only and reports success.
    match rustix::fs::mkdirat(&layers.work, "work", Mode::empty()) {
        Err(Errno::EXIST) => Ok(()),
        made => Err(made.err().unwrap_or(Errno::ROFS).into()),
    }
}

/// Returns a handle for [`refresh`]. That takes a capability over the overlay, which no process inside keeps.
pub fn pick(mounted: &Path) -> io::Result<OwnedFd> {
    let flags = FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_SYMLINK_NOFOLLOW;
    Ok(rustix::mount::fspick(CWD, mounted, flags)?)
}

/// Overlayfs remembers what each name led to in the lower layers, even once that is replaced or removed.
/// Reconfiguring it, with no change, makes it forget the names that are not in use.
pub fn refresh(picked: &OwnedFd) -> io::Result<()> {
    Ok(rustix::mount::fsconfig_reconfigure(picked)?)
}
