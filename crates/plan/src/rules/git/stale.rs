//! Finds a masked or hidden file that git would read, and so take for changed.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use gix_index::Entry;
use gix_index::entry::Flags;

use super::file::{MAX_INDEX_BYTES, read_file};
use super::index::{self, Whole};
use super::repository::Repository;

/// With one of these, git does not look at the file.
pub const UNWATCHED: Flags = Flags::ASSUME_VALID.union(Flags::SKIP_WORKTREE);

/// Whether git reads a file whatever its size and times. It keeps 32 bits of the index's date, and takes
/// 0 for none.
pub fn is_racy(entry: &Entry, date: i64) -> bool {
    date as u32 != 0 && entry.stat.mtime.secs >= date as u32
}

pub fn warning(repository: &Repository, masked: &BTreeMap<PathBuf, Metadata>) -> Option<String> {
    let (tree, file) = (repository.tree.as_ref()?, repository.folder.join("index"));
    let own = masked.iter().filter_map(|(path, metadata)| {
        Some((
            path.strip_prefix(tree).ok()?.as_os_str().as_bytes(),
            metadata,
        ))
    });
    let own = Some(BTreeMap::from_iter(own)).filter(|it| !it.is_empty())?;
    let (date, bytes) = (
        file.metadata().ok()?.mtime(),
        read_file(&file, MAX_INDEX_BYTES).ok()?,
    );
    let whole = Whole::of(index::read(&bytes, repository.hash())?, &bytes, repository)?;
    let (path, _) = whole.entries().find(|(path, entry)| {
        // Git has no size for a file that it has not read yet, or has seen as a mask.
        let is_read =
            |file: &&Metadata| is_racy(entry, date) || entry.stat.size == 0 && file.len() > 0;
        own.get(path).is_some_and(is_read) && !entry.flags.intersects(UNWATCHED)
    })?;
    Some(format!(
        "git takes {} for changed, since the index is too old to vouch for a masked or hidden file: \
         run `git status` outside first",
        String::from_utf8_lossy(path)
    ))
}
