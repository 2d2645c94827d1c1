//! Follows paths on the host.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A file system may give a new file the number of one that has gone.
pub type Identity = (u64, u64, Option<SystemTime>);

pub fn identity(it: &Metadata) -> Identity {
    (it.dev(), it.ino(), it.created().ok())
}

const MAX_LINKS_IN_A_PATH: usize = 40;

/// Each with its target.
pub type Links = Vec<(PathBuf, PathBuf)>;

/// Where a path leads, and the links on the way.
pub struct Route {
    pub real: PathBuf,
    pub metadata: Metadata,
    pub links: Links,
}

/// Follows an absolute path as the kernel would, to its real path and the links on the way with
/// their targets. What does not exist is taken for a folder.
pub fn trace(path: &Path) -> io::Result<(PathBuf, Links)> {
    Tracer::default().follow(path, false)
}

/// Remembers which paths are no links, so it is for one plan only.
#[derive(Debug, Default)]
pub struct Tracer(BTreeSet<OsString>);

impl Tracer {
    fn link_at(&mut self, real: &Path) -> Option<PathBuf> {
        if real.as_os_str() == "/" || self.0.contains(real.as_os_str()) {
            return None;
        }
        let target = fs::read_link(real).ok();
        self.0.extend(target.is_none().then(|| real.into()));
        target
    }

    /// `ends_in_no_link` spares a look at the last name.
    fn follow(&mut self, path: &Path, ends_in_no_link: bool) -> io::Result<(PathBuf, Links)> {
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut ahead, mut real, mut links) = (reversed(path), PathBuf::new(), Vec::new());
        while let Some(name) = ahead.pop() {
            match name.as_encoded_bytes() {
                b"." => continue,
                b".." => drop(real.pop()),
                _ => real.push(&name),
            }
            if ends_in_no_link && ahead.is_empty() {
                self.0.insert(real.clone().into());
            } else if let Some(target) = self.link_at(&real) {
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

    pub fn route_to(&mut self, path: &Path) -> io::Result<Route> {
        let own = fs::symlink_metadata(path)?;
        // With a final slash or dot, the kernel follows the last link even so.
        let text = path.as_os_str().as_encoded_bytes();
        let is_plain = !own.is_symlink() && !text.ends_with(b"/") && !text.ends_with(b".");
        let metadata = if own.is_symlink() {
            fs::metadata(path)?
        } else {
            own
        };
        let (real, links) = self.follow(path, is_plain)?;
        Ok(Route {
            real,
            metadata,
            links,
        })
    }
}

impl Route {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tracer_that_remembers_agrees_with_the_kernel() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("a/b")).unwrap();
        for (link, target) in [("l", "a/b"), ("a/up", ".."), ("a/b/m", "../up/l/")] {
            std::os::unix::fs::symlink(target, top.join(link)).unwrap();
        }
        let mut tracer = Tracer::default();
        let paths = "l/ l/. l l/.. a a/b a/up/a l/m l/m/ l/m/../b a/up a/./b/ a/b/..";
        for path in [paths; 2].join(" ").split(' ').map(|it| top.join(it)) {
            let route = tracer.route_to(&path).unwrap();
            assert_eq!(route.real, path.canonicalize().unwrap(), "{path:?}");
            assert_eq!((route.real, route.links), trace(&path).unwrap());
            assert!(route.metadata.is_dir());
        }
    }
}
