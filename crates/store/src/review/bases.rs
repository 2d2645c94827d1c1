//! Finds the version of a path that the sandbox and the project both started from.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::{FileType, Statx, StatxFlags};

use super::changes::{Review, Touched};
use super::dirty::Dirty;
use super::restored::{born, changed};
use super::version::{MAX_TEXT_BYTES, Version, executable_as};
use super::{patch, shown};
use crate::json::Name;
use crate::tree::kind_of;

/// With its contents, unless the project or the store has them.
type Base = (Option<Version>, Option<Vec<u8>>);

impl Review<'_> {
    /// `None` if it cannot be known.
    pub(super) fn base(
        &self,
        path: &Path,
        stat: Option<&Statx>,
        ours: &Option<Version>,
        theirs: &Option<Version>,
    ) -> io::Result<Option<Base>> {
        let is_deleted = theirs.is_none();
        if let Some(base) = self.state.bases.get(path) {
            return Ok(Some((base.clone(), None)));
        }
        let (unchanged, absent) = (Some((ours.clone(), None)), Some((None, None)));
        let was_copied = self.layers.manifest.as_ref().map(|it| it.has(path));
        let Some(stat) = stat else {
            let mut above = path.ancestors().skip(1).map(|it| self.host.stat(it));
            let holder = above.find_map(io::Result::transpose).transpose()?;
            let may_have_gone =
                was_copied.unwrap_or(holder.is_some_and(|it| changed(&it) > self.since));
            let blob = (may_have_gone && !is_deleted)
                .then(|| self.blob_given_room(path, ours, theirs))
                .transpose()?
                .flatten();
            return Ok(blob.or(absent));
        };
        let has_changed = self
            .restored
            .last_change(&self.project.join(path), stat, self.since)
            > self.since;
        let is_moved = self.is_moved(path, stat);
        let has_birth = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        let is_new = has_changed && has_birth && born(stat) > self.since;
        let is_users_own = is_deleted && was_copied.is_none() && (is_new || is_moved);
        Ok(match kind_of(stat).is_dir() {
            // Git makes a folder again when it switches branches.
            true if is_users_own && !self.is_tracked(path) => absent,
            true if theirs.as_ref().is_some_and(Version::is_folder) => {
                let is_touched = changed(stat) > self.since;
                let known = self.state.folder_modes.get(path).copied();
                match known.or(self.copied_mode(path, FileType::Directory)) {
                    Some(mode) => Some((Some(Version::Folder { mode: mode | 0o700 }), None)),
                    // Either may have changed the mode, and the user's stays.
                    None if is_touched => Some((theirs.clone(), None)),
                    None => unchanged,
                }
            }
            false if has_changed || is_moved => self
                .blob_given_room(path, ours, theirs)?
                .or(absent.filter(|_| is_users_own)),
            _ => unchanged,
        })
    }

    /// A version of the user's that is later than the base, and whose edits the sandbox's has too.
    pub(super) fn later_base(&self, touched: &Touched, is_known: bool) -> Option<Base> {
        let path = &touched.path;
        if self.state.agreed.get(path) == Some(&touched.ours) {
            return Some((touched.ours.clone(), None));
        }
        let has_changed = !is_known || touched.base != touched.ours;
        let shown = (!self.state.bases.contains_key(path)).then(|| shown::read(self.stored, path));
        let shown = shown.flatten();
        let is_file = |it: &Option<Version>| matches!(it, Some(Version::File { .. }));
        ((has_changed || shown.is_some()) && is_file(&touched.theirs)).then_some(())?;
        let first = match (is_known, &self.layers.manifest) {
            (true, _) if is_file(&touched.base) => self.old_bytes(touched)?,
            // Only a plain copy knows that the project had no such file.
            (false, Some(manifest)) if !manifest.has(path) => Vec::new(),
            _ => return None,
        };
        let theirs = self.new_bytes(touched)?;
        let shown = shown.filter(|it| patch::builds_on(&first, it, &theirs).is_some());
        let current = has_changed.then(|| self.host.read(path, MAX_TEXT_BYTES).ok()?);
        let current = current.flatten().filter(|current| {
            patch::builds_on(&first, current, &theirs).is_some_and(|it| it.is_evident)
                && (shown.iter()).all(|it| patch::builds_on(&first, it, current).is_some())
        });
        let (bytes, mode) = (current.or(shown)?, touched.base.as_ref()?.mode() & 0o777);
        Some((Some(Version::of_bytes(mode, &bytes)), Some(bytes)))
    }

    /// Where the sandbox has removed a path of the user's: there, or at a folder above it.
    pub(super) fn removed_at<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let cover = (self.layers.manifest.is_none()).then(|| self.layers.nearest(path));
        let (at, cover) = cover.flatten()?;
        // A folder that it has made again also hides what the user adds later, which it never saw.
        let was_there = |it: Statx| changed(&it) <= born(&cover);
        (!kind_of(&cover).is_dir() || self.stat(path).ok()?.is_some_and(was_there)).then_some(at)
    }

    pub(super) fn is_removal_waiting(&self, path: &Path) -> bool {
        let is_waiting = |base: &Option<Version>| base.as_ref().is_some_and(Version::is_folder);
        (self.removed_at(path)).is_some_and(|at| self.state.bases.get(at).is_none_or(is_waiting))
    }

    pub(super) fn is_tracked(&self, path: &Path) -> bool {
        self.tracked()
            .holds(&self.state.in_index(self.project, path))
    }

    /// Only a plain copy knows the mode that it began with.
    fn copied_mode(&self, path: &Path, kind: FileType) -> Option<u32> {
        let mode = self.layers.manifest.as_ref()?.mode(path)?;
        (FileType::from_raw_mode(mode) == kind).then_some(mode & 0o777)
    }

    /// Whether the user may have moved it here with its folder, which leaves its own times alone.
    fn is_moved(&self, path: &Path, stat: &Statx) -> bool {
        if let Some(manifest) = &self.layers.manifest {
            let is_restored = self
                .restored
                .last_change(&self.project.join(path), stat, self.since)
                != changed(stat);
            return !is_restored && !manifest.is_original(path, stat);
        }
        self.state.moved_in.contains(&Name(path.into()))
    }

    pub(super) fn note_if_moved(&mut self, path: &Path) {
        let exists = || self.stat(path).is_ok_and(|it| it.is_some());
        if self.layers.manifest.is_none() && self.is_in_a_moved_folder(path) && exists() {
            self.state.moved_in.insert(Name(path.into()));
        }
    }

    fn is_in_a_moved_folder(&self, path: &Path) -> bool {
        let folders = path
            .ancestors()
            .skip(1)
            .filter(|it| !it.as_os_str().is_empty());
        // Adding an entry sets both of a folder's times, and moving it sets only one.
        folders
            .filter_map(|it| Some((it, self.stat(it).ok()??)))
            .any(|(path, it)| {
                changed(&it) > self.since
                    && changed(&it) != (it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec)
                    && !matches!(self.state.bases.get(path), Some(Some(_)))
            })
    }

    /// Whether a version that both sides have came from the sandbox. One that the user had first is their
    /// own work, which the sandbox has only copied, however often either has saved it since.
    pub(super) fn was_taken(
        &self,
        path: &Path,
        version: &Option<Version>,
        ours: &Statx,
        theirs: &Statx,
    ) -> bool {
        let was_offered = self.state.seen.get(path) == Some(version);
        // Nothing is kept of an untracked file that the sandbox was shown.
        let was_made_first = self.layers.manifest.is_none()
            && (self.since..born(theirs)).contains(&born(ours))
            && !self.is_tracked(path);
        let was_shown = || {
            let shown = shown::read(self.stored, path).map(|it| Version::of_bytes(0, &it));
            shown.is_some_and(|it| it.hash() == version.as_ref().and_then(Version::hash))
        };
        (was_offered || (changed(theirs) < changed(ours) && !was_made_first)) && !was_shown()
    }

    /// A base that a full disk hides must not pass for a conflict.
    fn blob_given_room(
        &self,
        path: &Path,
        ours: &Option<Version>,
        theirs: &Option<Version>,
    ) -> io::Result<Option<Base>> {
        let blob = self.blob(path, ours, theirs);
        match blob.is_none().then(|| self.quarantine()) {
            Some(Err(error)) if error.kind() == io::ErrorKind::StorageFull => Err(error),
            _ => Ok(blob),
        }
    }

    /// What the file held when the copy was taken, if git tracks it. Git keeps no mode but the execute bit.
    fn blob(&self, path: &Path, ours: &Option<Version>, theirs: &Option<Version>) -> Option<Base> {
        let dirty = self.dirty.get_or_init(|| Dirty::read(self.stored));
        if let Some((version, bytes)) = dirty.get(self.stored, path) {
            return Some((Some(version), Some(bytes)));
        }
        let in_index = self.state.in_index(self.project, path);
        let (id, git_mode) = self.tracked().get(&in_index)?;
        let mut bytes = self
            .quarantine()
            .ok()?
            .run(&["cat-file", "blob", &id])
            .ok()?;
        if git_mode == 0o120_000 {
            let target = std::ffi::OsString::from_vec(bytes);
            return Some((Some(Version::Link(Name(target.into()))), None));
        }
        let has_returns = |text: &[u8]| text.windows(2).any(|pair| pair == b"\r\n");
        let current = self
            .host
            .read(path, MAX_TEXT_BYTES)
            .ok()
            .flatten()
            .unwrap_or_default();
        // Git may have changed the line ends as it stored them.
        if patch::is_text(&bytes) && has_returns(&current) && !has_returns(&bytes) {
            bytes = Vec::from_iter(bytes.split(|it| *it == b'\n')).join(&b"\r\n"[..]);
        }
        let file_mode = |it: &Option<Version>| match it {
            Some(Version::File { mode, .. }) => Some(*mode),
            _ => None,
        };
        // The sandbox's mode stands in for an unknown one, so that a difference counts as the user's.
        let guess = executable_as(
            file_mode(theirs).or(file_mode(ours)).unwrap_or(git_mode),
            git_mode,
        );
        let known = file_mode(theirs).and(self.copied_mode(path, FileType::RegularFile));
        let mode = known.map_or(guess, |it| it | 0o400);
        Some((Some(Version::of_bytes(mode & 0o777, &bytes)), Some(bytes)))
    }
}
