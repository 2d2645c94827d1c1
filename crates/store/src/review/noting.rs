//! Notes what the user has done in the project, while that can still be told.

use std::path::{Path, PathBuf};

use rustix::fs::Statx;

use super::changes::Review;
use super::version::Version;
use crate::json::Name;

impl Review<'_> {
    /// A version that `diff` has shown, and that the project now has, is one that the user has tried.
    /// Equal contents alone would not do: they may be the user's own, which the sandbox has only copied.
    pub(super) fn note_tried_versions(&mut self) {
        let is_tried = |(path, shown): &(&PathBuf, &Option<Version>)| {
            let is_known = [&self.state.bases, &self.state.agreed]
                .iter()
                .any(|it| it.get(*path) == Some(shown));
            !is_known && self.project_has(path, shown.as_ref())
        };
        let tried = self.state.seen.iter().filter(is_tried);
        let tried = Vec::from_iter(tried.map(|(path, it)| (path.clone(), it.clone())));
        self.state.agreed.extend(tried);
    }

    fn project_has(&self, path: &Path, version: Option<&Version>) -> bool {
        match (version, self.stat(path)) {
            (None, Ok(None)) => true,
            (Some(Version::File { size, .. }), Ok(Some(stat))) if *size != stat.stx_size => false,
            (Some(it @ (Version::File { .. } | Version::Link(_))), Ok(Some(stat))) => {
                (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec) > self.since
                    && Version::of(&self.host, path, &stat).is_ok_and(|ours| ours == *it)
            }
            _ => false,
        }
    }

    /// Adding an entry to a folder that was moved in would hide that it was, and `apply` adds entries.
    pub(super) fn note_moved_folders(&mut self, path: &Path) {
        if self.layers.manifest.is_some() {
            return;
        }
        // Adding an entry sets both of a folder's times, and moving it sets only one.
        let looks_moved = |it: Statx| {
            let (changed, written) = (it.stx_ctime, it.stx_mtime);
            let changed = (changed.tv_sec, changed.tv_nsec);
            changed > self.since && changed != (written.tv_sec, written.tv_nsec)
        };
        let moved = path.ancestors().skip(1).filter(|folder| {
            !folder.as_os_str().is_empty()
                && !matches!(self.state.bases.get(*folder), Some(Some(_)))
                && self.stat(folder).ok().flatten().is_some_and(looks_moved)
        });
        let moved = Vec::from_iter(moved.map(|it| Name(it.into())));
        self.state.moved_in.extend(moved);
    }
}
