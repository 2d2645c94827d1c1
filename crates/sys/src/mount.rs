//! `mount_setattr`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;

use crate::checked;

/// Sets `attributes` on every mount of a tree, and stops mount events from passing in or out.
pub fn restrict_tree(
    tree: impl AsFd,
    attributes: MountAttrFlags,
    idmap: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: u64::from(attributes.bits()) | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: idmap.map_or(0, |fd| fd.as_raw_fd().unsigned_abs().into()),
    };
    set(tree.as_fd(), libc::AT_RECURSIVE, &request)
}

/// Makes one mount read-only, and leaves those beneath it as they are.
pub fn make_read_only(mount: impl AsFd) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    set(mount.as_fd(), 0, &request)
}

fn set(mount: BorrowedFd<'_>, flags: libc::c_int, request: &libc::mount_attr) -> io::Result<()> {
    // SAFETY: the kernel only reads through the two pointers: a terminated empty string, and a
    // `mount_attr` that is borrowed for the call and whose own size is the length given.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | flags,
            std::ptr::from_ref(request),
            size_of::<libc::mount_attr>(),
        )
    })
    .map(drop)
}

/// Overlayfs needs them in its upper layer, to replace or move a folder. They came with Linux 6.6.
pub fn tmpfs_has_user_attributes() -> bool {
    let name = rustix::system::uname();
    let mut numbers = name
        .release()
        .to_str()
        .unwrap_or_default()
        .split(|it: char| !it.is_ascii_digit());
    let mut next = || numbers.next().and_then(|it| it.parse::<u32>().ok());
    (next(), next()) >= (Some(6), Some(6))
}
