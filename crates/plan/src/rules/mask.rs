//! What a masked file shows.

use std::fs::{File, FileTimes, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::exempt::blob_hashes;

/// A larger file is taken to be its mask.
const MAX_HASHED_BYTES: u64 = 4 << 20;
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

/// The ids that git would give a mask of this file, unless it is too large to hash.
pub(super) fn blobs_of_mask(hidden: &Metadata) -> Option<impl Iterator<Item = Vec<u8>> + use<>> {
    (hidden.len() <= MAX_HASHED_BYTES).then_some(())?;
    let mut contents = vec![b'\n'; hidden.len().min(MAX_BLANK_LINES) as usize];
    contents.resize(hidden.len() as usize, 0);
    Some(blob_hashes(&contents))
}

/// Whether git may give a mask of this file that id. Committed, it would replace the file at a checkout.
pub fn is_blob_of_mask(id: &[u8], hidden: &Metadata) -> bool {
    blobs_of_mask(hidden).is_none_or(|mut all| all.any(|it| it == id))
}
