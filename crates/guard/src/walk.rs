//! Searches a tree, and follows no link.

use std::path::Path;
use std::{fs, io};

pub fn any_beneath(
    top: &Path,
    is_wanted: impl Fn(&Path, fs::FileType) -> bool,
) -> io::Result<bool> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            if is_wanted(&path, kind) {
                return Ok(true);
            }
            folders.extend(kind.is_dir().then_some(path));
        }
    }
    Ok(false)
}
