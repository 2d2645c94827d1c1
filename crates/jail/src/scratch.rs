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

const FILES: Control = Control::Filesystem;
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

/// A folder's room is freed when it is last closed, which can wait for the disk. While these are held,
/// removing the scratch takes only its names away, and the caller need not wait for the rest.
pub struct Held {
    _folders: Vec<OwnedFd>,
}

/// Makes its folders. Those of a stored one are left to [`furnish`].
pub fn make_folders(plan: &Plan) -> Result<Held, Refusal> {
    let scratch = &plan.view.scratch;
    let mut folders = Vec::new();
    if plan.storage.is_none() {
        let make = |name| {
            let folder = scratch.join(name);
            create(&folder).step(FILES, format_args!("create {}", folder.display()))
        };
        folders = FOLDERS.into_iter().map(make).collect::<Result<_, _>>()?;
        folders.extend(files::open_without_links(CWD, scratch));
    }
    Ok(Held { _folders: folders })
}

/// Puts back the folders of a stored one, and removes the files of its last start.
fn restore(scratch: &Path) -> Result<(), Refusal> {
    for folder in FOLDERS.map(|name| scratch.join(name)) {
        stored::clear_the_way(scratch, &folder, true)
            .step(FILES, format_args!("make way for {}", folder.display()))?;
        match rustix::fs::mkdir(&folder, PRIVATE) {
            Err(rustix::io::Errno::EXIST) => {}
            made => made.step(FILES, format_args!("create {}", folder.display()))?,
        }
    }
    let stale = scratch.join(trust::FOLDER);
    let _ = std::fs::remove_file(&stale).or_else(|_| folders::remove(&stale));
    Ok(())
}

/// Makes the files that the plan has in it. Call it under Landlock, since a stored one is hostile.
pub fn furnish(plan: &Plan) -> Result<(), Refusal> {
    let (scratch, is_used) = (&plan.view.scratch, plan.storage.is_some());
    is_used.then(|| restore(scratch)).transpose()?;
    let own = (plan.view.files.iter()).filter(|file| file.path.starts_with(scratch));
    own.filter(|file| !is_used || stored::has_a_plain_way(scratch, &file.path))
        .try_for_each(|file| root::create(file, &file.path))?;
    let links =
        (plan.view.home_links.iter()).map(|(link, target)| (plan.view.home().join(link), target));
    links
        .filter(|(link, _)| !is_used || stored::has_a_plain_way(scratch, link))
        .try_for_each(|(link, target)| root::link(target, &link))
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
