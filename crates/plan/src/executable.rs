//! Finds programs as a shell does.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};

/// The first bytes of a file. A FIFO in its place does not block.
pub fn start_of(path: &Path, bytes: u64) -> Vec<u8> {
    let mut start = Vec::new();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = fumehood_sys::files::open(CWD, path, flags).map(fs::File::from);
    let _ = file.and_then(|file| file.take(bytes).read_to_end(&mut start));
    start
}

/// Whether a script's first line ends as on Windows.
pub fn has_carriage_return(script: &Path) -> bool {
    let start = start_of(script, 256);
    let line = start.split(|byte| *byte == b'\n').next();
    line.is_some_and(|line| line.ends_with(b"\r") && !line.contains(&0))
}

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
