//! What a masked file shows.

use std::fs::{File, FileTimes, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

/// The rest of a larger file reads as zeros, which take no memory.
const MAX_BLANK_LINES: u64 = 64 << 10;

/// It gets the hidden file's size, time and mode, so that git does not take it for a change to commit.
pub fn fill_mask(mut mask: &File, hidden: &Metadata) -> io::Result<()> {
    io::copy(
        &mut io::repeat(b'\n').take(hidden.len().min(MAX_BLANK_LINES)),
        &mut mask,
    )?;
    mask.set_len(hidden.len())?;
    mask.set_times(FileTimes::new().set_modified(hidden.modified()?))?;
    mask.set_permissions(Permissions::from_mode(hidden.mode() & 0o777 | 0o400))
}
