//! Finds programs as a shell does.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}

/// Where a shell would find `program`.
pub fn find_executable(program: &OsStr, search_path: &[PathBuf]) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let mut candidates = search_path.iter().map(|folder| folder.join(program));
    (candidates.clone().find(|path| is_executable(path)))
        .or_else(|| candidates.find(|path| path.is_file()))
}

/// Where a program that runs outside the walls is looked for. `PATH` often leads into a project.
pub const SYSTEM_FOLDERS: &str =
    "/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin:/snap/bin:/run/current-system/sw/bin";

pub fn find_in_system(name: &str) -> Option<PathBuf> {
    let mut places = SYSTEM_FOLDERS.split(':').map(|it| Path::new(it).join(name));
    places.find(|path| is_executable(path))
}
