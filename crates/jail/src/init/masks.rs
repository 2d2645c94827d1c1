//! Hides a path by mounting over it something that nobody may open.

use std::fs::{self, File, FileTimes, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fumehood_policy::Control;
use rustix::fs::CWD;
use rustix::mount::OpenTreeFlags;

use super::root::{attach, inside};
use crate::refusal::{Refusal, Step, confirm};
use crate::rules::Rules;
use crate::sources;

const FILES: Control = Control::Filesystem;
/// In the new root, which is the working folder while it is built.
const FOLDER: &str = "dev/.masks";

fn place(number: usize) -> PathBuf {
    Path::new(FOLDER).join(number.to_string())
}

/// Makes the masks, while the root can still be written to.
pub fn prepare(rules: &Rules) -> Result<(), Refusal> {
    for (number, hidden) in rules.masked.values().enumerate() {
        (if number == 0 {
            fs::create_dir(FOLDER)
        } else {
            Ok(())
        })
        .and_then(|()| make(&place(number), hidden))
        .step(FILES, "make a mask")?;
    }
    Ok(())
}

/// Size, time and the execute bit are what git looks at to tell whether a file has changed.
fn make(mask: &Path, hidden: &Metadata) -> io::Result<()> {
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

/// Returns the paths that it covered.
pub fn apply(rules: &Rules) -> Result<Vec<&Path>, Refusal> {
    let mut covered = Vec::new();
    for (number, path) in rules.masked.keys().enumerate() {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let mask =
            rustix::mount::open_tree(CWD, place(number), flags).step(FILES, "open a mask")?;
        match attach(&mask, path) {
            Ok(()) => covered.push(path.as_path()),
            Err(_) if is_out_of_reach(path) => {}
            Err(error) => return Err(error).step(FILES, format_args!("hide {}", path.display())),
        }
    }
    Ok(covered)
}

/// It has gone since the walk, or is where not even init's capabilities reach.
fn is_out_of_reach(path: &Path) -> bool {
    let opened = sources::open_without_links(CWD, inside(path));
    opened.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EACCES)))
}

pub fn read_back(covered: &[&Path], new_root: u64) -> Result<String, Refusal> {
    for path in covered {
        let is_masked = fs::symlink_metadata(path)
            .is_ok_and(|seen| seen.dev() == new_root && seen.mode() & 0o666 == 0);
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
