//! The scratch of a sandbox that has no mounts of its own: a private folder on the host.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::{Plan, trust};
use fumehood_policy::Control;
use fumehood_sys::{files, folders};
use rustix::fs::{CWD, Mode};

use crate::init::{root, stored};

const PRIVATE: Mode = Mode::RWXU;
const FOLDERS: [&str; 4] = ["home", "work", "tmp", "shm"];

pub fn create(path: &Path) -> io::Result<OwnedFd> {
    rustix::fs::mkdir(path, PRIVATE)?;
    files::open_without_links(CWD, path)
}

/// Makes it, unless it is stored.
pub fn open(plan: &Plan) -> io::Result<OwnedFd> {
    match plan.storage {
        Some(_) => files::open_without_links(CWD, &plan.view.scratch),
        None => create(&plan.view.scratch),
    }
}

/// Makes its folders, and the files that the plan has in them.
pub fn furnish(plan: &Plan) -> Result<(), Refusal> {
    let (scratch, is_used) = (&plan.view.scratch, plan.storage.is_some());
    for folder in FOLDERS.map(|name| scratch.join(name)) {
        if is_used {
            stored::clear_the_way(scratch, &folder, true).step(
                Control::Filesystem,
                format_args!("make way for {}", folder.display()),
            )?;
        }
        match rustix::fs::mkdir(&folder, PRIVATE) {
            Err(rustix::io::Errno::EXIST) if is_used => {}
            made => made.step(
                Control::Filesystem,
                format_args!("create {}", folder.display()),
            )?,
        }
    }
    if is_used {
        // They are of the last start.
        let stale = scratch.join(trust::FOLDER);
        let _ = std::fs::remove_file(&stale).or_else(|_| folders::remove(&stale));
    }
    let own = (plan.view.files.iter()).filter(|file| file.path.starts_with(scratch));
    own.filter(|file| !is_used || stored::has_a_plain_way(scratch, &file.path))
        .try_for_each(|file| root::create(file, &file.path))?;
    let links =
        (plan.view.home_links.iter()).map(|(link, target)| (plan.view.home().join(link), target));
    links
        .filter(|(link, _)| !is_used || stored::has_a_plain_way(scratch, link))
        .try_for_each(|(link, target)| root::link(target, &link))
}

/// Opens the folders that [`remove`] will take away. A folder's room is freed when it is last closed, which can
/// wait for the disk. While these are held, only the names go, and the caller need not wait for the rest.
pub fn hold(plan: &Plan) -> Vec<OwnedFd> {
    let scratch = &plan.view.scratch;
    let inner = FOLDERS.into_iter().map(|name| scratch.join(name));
    (inner.chain([scratch.clone()]))
        .filter(|_| plan.storage.is_none())
        .flat_map(|folder| files::open_without_links(CWD, folder))
        .collect()
}

/// Leaves one that is stored.
pub fn remove(plan: &Plan) {
    if plan.storage.is_none() {
        let _ = folders::remove(&plan.view.scratch);
    }
}

/// Removes the scratch however init comes to end, since the supervisor may be dead by then.
pub struct Removal<'a>(pub &'a Plan);

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        remove(self.0);
    }
}
