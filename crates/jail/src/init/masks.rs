//! Hides a path by mounting over it something that nobody may open, or that shows nothing.

use std::fs::{self, File, FileTimes, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fumehood_plan::names::MASKS;
use fumehood_plan::refusal::{Refusal, confirm};
use fumehood_plan::{Plan, rules};
use fumehood_policy::Control;
use fumehood_sys::files;
use rustix::fs::CWD;

const FILES: Control = Control::Filesystem;

/// In the new root, which is the working folder while it is built.
pub fn place(number: usize) -> PathBuf {
    Path::new(MASKS.trim_start_matches('/')).join(number.to_string())
}

/// Size, time and the execute bit are what git looks at to tell whether a file has changed.
pub fn make(mask: &Path, hidden: &Metadata) -> io::Result<()> {
    if hidden.is_dir() {
        fs::create_dir(mask)?;
        return fs::set_permissions(mask, Permissions::from_mode(0o000));
    }
    let file = File::create_new(mask)?;
    file.set_len(hidden.len())?;
    file.set_times(FileTimes::new().set_modified(hidden.modified()?))?;
    file.set_permissions(Permissions::from_mode(if hidden.is_file() {
        hidden.mode() & 0o100
    } else {
        0
    }))
}

pub fn make_open(mask: &Path, hidden: &Metadata) -> io::Result<()> {
    rules::fill_mask(&File::create_new(mask)?, hidden)
}

/// It has gone since the walk, or is where not even init's capabilities reach.
pub fn is_out_of_reach(path: &Path) -> bool {
    let opened = files::open_without_links(CWD, path);
    opened.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EACCES)))
}

/// Whether a private copy has something of another kind there, or on the way there.
pub fn is_replaced(path: &Path, hidden: &Metadata) -> bool {
    match files::open_without_links(CWD, path).and_then(|it| File::from(it).metadata()) {
        Ok(found) => found.is_dir() != hidden.is_dir(),
        Err(error) => matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENOTDIR)),
    }
}

pub fn read_back(plan: &Plan, covered: &[&Path], new_root: u64) -> Result<String, Refusal> {
    for path in covered {
        let is_masked = fs::symlink_metadata(path).is_ok_and(|seen| {
            seen.dev() == new_root && (seen.mode() & 0o666 == 0 || plan.rules.opens(path))
        });
        confirm(
            FILES,
            is_masked,
            format_args!("{} is not hidden", path.display()),
        )?;
    }
    Ok(match covered.len() {
        0 => String::new(),
        count => format!("; {count} read back as hidden"),
    })
}
