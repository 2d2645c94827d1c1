//! Opens the host trees that a sandbox sees, as detached mounts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use fumehood_policy::Control;
use fumehood_sys::files::open_without_links;
use rustix::fs::CWD;
use rustix::mount::{MountAttrFlags, OpenTreeFlags};

use crate::identity::{Identity, Ids};
use fumehood_plan::refusal::Refusal;
use fumehood_plan::view::{Bind, Origin, View};
use fumehood_sys::mount::restrict_tree;

/// Detached mounts by path.
pub type Trees = BTreeMap<PathBuf, OwnedFd>;

fn detach(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(
        open_without_links(CWD, path)?,
        "",
        flags,
    )?)
}

pub fn open_store(path: &Path, idmap: Option<BorrowedFd<'_>>) -> io::Result<OwnedFd> {
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    detach(path).and_then(|tree| restrict_tree(&tree, inert, idmap).map(|()| tree))
}

pub fn open_tree(path: &Path, bind: &Bind, idmap: Option<BorrowedFd<'_>>) -> io::Result<OwnedFd> {
    let tree = detach(path)?;
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
    // A read-only mount does not stop writes to a device, so only a write grant may open one.
    let opens_device = bind.is_device() && bind.origin == Origin::Write;
    attributes.set(MountAttrFlags::MOUNT_ATTR_NODEV, !opens_device);
    attributes.set(
        MountAttrFlags::MOUNT_ATTR_RDONLY,
        bind.origin != Origin::Write,
    );
    restrict_tree(&tree, attributes, idmap)?;
    Ok(tree)
}

/// A writable grant whose file system cannot store the command's files as their owner's.
pub struct Unmappable {
    pub owner: Ids,
    pub refusal: Refusal,
}

/// Opens, as root, the trees that a dedicated uid could not use as they are. Only the supervisor
/// has the right to make id-mapped mounts. Init opens the rest.
pub fn open_as_root(view: &View, identity: &Identity) -> Result<Trees, Unmappable> {
    let mut trees = Trees::new();
    let mut idmaps = BTreeMap::new();
    for (path, bind) in view
        .binds
        .iter()
        .filter(|(_, bind)| bind.origin != Origin::System)
    {
        let owner = Ids {
            uid: bind.uid,
            gid: bind.gid,
        };
        let needs_idmap = (bind.origin.is_grant() || !bind.is_public()) && !bind.is_device();
        let mapped = needs_idmap.then(|| {
            let idmap = match idmaps.entry(owner) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(identity.idmap_for(owner)?),
            };
            open_tree(path, bind, Some(OwnedFd::as_fd(idmap)))
        });
        let tree = match mapped {
            Some(Ok(tree)) => Some(tree),
            Some(Err(error)) if bind.origin >= Origin::Copy => {
                let problem = format!(
                    "could not make an id-mapped mount of {}, so what the command wrote there \
                     would get the wrong owner: {error}",
                    path.display()
                );
                let fix =
                    "run fumehood as an ordinary user, or grant a folder on ext4, XFS or Btrfs";
                let mut refusal = Refusal::of(Control::Identity, problem).fix(fix);
                refusal.is_blocked =
                    error.raw_os_error() == Some(libc::EPERM) || bind.origin == Origin::Copy;
                return Err(Unmappable { owner, refusal });
            }
            // Init keeps root's uid while it opens paths, but cannot pass through others' folders.
            _ if owner.uid != 0 => open_tree(path, bind, None).ok(),
            _ => None,
        };
        trees.extend(tree.map(|tree| (path.clone(), tree)));
    }
    Ok(trees)
}
