//! Reads a file that a command may have put something else in the place of.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use fumehood_policy::Size;
use rustix::fs::{CWD, OFlags};

use fumehood_sys::files;

pub const MAX_SETTINGS_BYTES: u64 = 4 << 20;
pub const MAX_INDEX_BYTES: u64 = 1 << 30;

/// A regular file of no more than `limit` bytes. A FIFO in its place does not block.
pub fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    read_open(&files::open(CWD, path, flags)?.into(), limit)
}

pub fn read_open(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > limit {
        let problem = format!("it is larger than {}", Size::Bytes(limit));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
