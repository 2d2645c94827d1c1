//! Reads a new root back: what it is, what is read-only in it, and what is covered.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fumehood_plan::names::EMPTY;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::view::{Origin, View};
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::{Backend, Control};
use rustix::fs::StatVfsMountFlags;

use super::{masks, stored};
use crate::sources::Trees;

const FILES: Control = Control::Filesystem;

pub fn is_read_only(mount: impl AsFd) -> Result<bool, Refusal> {
    let status = rustix::fs::fstatvfs(mount).step(FILES, "read a mount's flags back")?;
    Ok(status.f_flag.contains(StatVfsMountFlags::RDONLY))
}

pub fn examine(path: &Path) -> Result<fs::Metadata, Refusal> {
    fs::metadata(path).step(FILES, format_args!("examine {}", path.display()))
}

/// `generated` is the device of the generated files.
pub fn confirm_blanks(view: &View, generated: u64) -> Result<(), Refusal> {
    view.blanks.iter().try_for_each(|path| {
        let is_blank = examine(path)?.dev() == generated;
        confirm(
            FILES,
            is_blank,
            format_args!("{} is not blanked", path.display()),
        )
    })
}

/// A job's sandbox may have waited, and a file that the host replaces loses what was mounted over it.
pub fn confirm_still_blanked(plan: &Plan) -> Result<(), Refusal> {
    let is_job = matches!(plan.purpose, Purpose::Job | Purpose::WarmJob);
    if !is_job || plan.backend != Backend::Namespaces || plan.view.blanks.is_empty() {
        return Ok(());
    }
    confirm_blanks(&plan.view, examine(Path::new(EMPTY))?.dev())
}

/// `sealed` are the mounts of the generated files.
pub fn read_back(
    sealed: &[OwnedFd],
    image: Option<&OwnedFd>,
    plan: &Plan,
    trees: &Trees,
    masked: &[&Path],
) -> Result<String, Refusal> {
    let view = &plan.view;
    let device = |mount: Option<&OwnedFd>| {
        let stat = mount.map_or(Err(rustix::io::Errno::NOENT), rustix::fs::fstat);
        stat.map(|it| it.st_dev).step(FILES, "examine the new root")
    };
    let generated = device(sealed.first())?;
    let new_root = image.map_or(Ok(generated), |_| device(image))?;
    // ".." would step onto the host's root if that were still mounted on top.
    for path in ["/", "/.."] {
        confirm(
            FILES,
            examine(Path::new(path))?.dev() == new_root,
            "the host's root is still in reach",
        )?;
    }
    for mount in sealed {
        confirm(FILES, is_read_only(mount)?, "the root is writable")?;
    }
    let is_overlay =
        || rustix::fs::statfs("/").is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC);
    confirm(
        FILES,
        image.is_none() || is_overlay(),
        "the root is no private copy of the image",
    )?;
    let mut writable = 0;
    for (path, tree) in trees {
        let own = view.binds.get(path);
        let bind = own.or(view.defaults.as_ref().map(|(_, bind)| bind));
        let bind =
            bind.ok_or_else(|| Refusal::of(FILES, "a folder that is not in the plan was opened"))?;
        // Neither a private copy's original nor the packages' settings is at its own path.
        let same = if bind.origin == Origin::Copy || own.is_none() {
            rustix::fs::fstat(tree).is_ok_and(|seen| (seen.st_dev, seen.st_ino) == bind.inode)
        } else {
            examine(path).map(|seen| (seen.dev(), seen.ino()) == bind.inode)?
        };
        same.then_some(()).ok_or_else(|| Refusal::changed(path))?;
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
    confirm_blanks(view, generated)?;
    let of_store =
        (plan.storage.as_ref()).map_or(Ok(""), |it| stored::read_back(plan, it, generated))?;
    let root = image.map_or(
        "a new read-only tmpfs",
        |_| "a private overlay of the image",
    );
    Ok(format!(
        "the root is {root} and the host's is detached; {} host paths read back as read-only; {writable} granted writable{}{of_store}",
        trees.len() - writable,
        masks::read_back(plan, masked, generated)?
    ))
}
