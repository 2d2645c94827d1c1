//! Follows paths on the host.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const MAX_LINKS_IN_A_PATH: usize = 40;

/// Where a path leads, and the links on the way.
pub struct Route {
    pub real: PathBuf,
    pub metadata: Metadata,
    /// Each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Follows an absolute path as the kernel would, to its real path and the links on the way with
/// their targets. What does not exist is taken for a folder.
pub fn trace(path: &Path) -> io::Result<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
    let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut ahead, mut real, mut links) = (reversed(path), PathBuf::new(), Vec::new());
    while let Some(name) = ahead.pop() {
        match name.as_encoded_bytes() {
            b"." => continue,
            b".." => drop(real.pop()),
            _ => real.push(&name),
        }
        if name != "/"
            && let Ok(target) = fs::read_link(&real)
        {
            if links.len() == MAX_LINKS_IN_A_PATH {
                return Err(rustix::io::Errno::LOOP.into());
            }
            ahead.extend(reversed(&target));
            links.push((real.clone(), target));
            real.pop();
        }
    }
    Ok((real, links))
}

impl Route {
    pub fn to(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        let (real, links) = trace(path)?;
        Ok(Self {
            real,
            metadata,
            links,
        })
    }

    /// The path of each link followed, and last the real path.
    pub fn stops(&self) -> impl Iterator<Item = &Path> {
        self.links
            .iter()
            .map(|(link, _)| link.as_path())
            .chain([self.real.as_path()])
    }
}

/// `Path::starts_with` for real paths, which need no parsing. Start-up makes hundreds of these.
pub fn is_within(real: &Path, folder: &Path) -> bool {
    let rest = real
        .as_os_str()
        .as_encoded_bytes()
        .strip_prefix(folder.as_os_str().as_encoded_bytes());
    matches!(rest, Some([] | [b'/', ..]))
}

/// A tree that is too large to look through quickly may.
pub fn may_hold_a_fifo(top: &Path) -> bool {
    const MAX_ENTRIES: usize = 50_000;
    let search = || {
        let (mut pending, mut seen) = (vec![(top.to_owned(), top.metadata()?.file_type())], 0);
        while let Some((path, kind)) = pending.pop() {
            seen += 1;
            if kind.is_fifo() || seen + pending.len() > MAX_ENTRIES {
                return Ok(true);
            }
            for entry in kind
                .is_dir()
                .then(|| fs::read_dir(path))
                .transpose()?
                .into_iter()
                .flatten()
            {
                pending.push(entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?);
            }
        }
        io::Result::Ok(false)
    };
    search().unwrap_or(true)
}
