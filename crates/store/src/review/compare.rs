//! Compares the three versions of one path, and merges them.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::changes::{Outcome, Review, Touched};
use super::layers::Found;
use super::version::{MAX_TEXT_BYTES, Version, executable_as};
use super::{patch, state};
use crate::tree::kind_of;

impl Review<'_> {
    /// `None` if the sandbox has not changed it, or the project is the same already. A file that only the
    /// project has ever had is returned if the sandbox may have meant to remove it.
    pub(super) fn examine(
        &mut self,
        path: &Path,
        found: Option<Found>,
        fits: bool,
    ) -> io::Result<Option<Touched>> {
        let theirs = found
            .map(|it| {
                if fits {
                    Version::of(self.layers.tree(&it)?, path, &it.stat)
                } else {
                    Ok(Version::Other)
                }
            })
            .transpose()?;
        let stat = self.stat(path)?;
        let ours = match stat
            .map(|it| Version::of(&self.host, path, &it))
            .transpose()
        {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some(Version::Other),
            ours => ours?,
        };
        let are_folders = [&theirs, &ours]
            .iter()
            .all(|it| it.as_ref().is_some_and(Version::is_folder));
        if theirs == ours && ours != Some(Version::Other) {
            if are_folders || self.state.bases.get(path) == Some(&ours) {
                self.state.agreed.remove(path);
            } else if (found.zip(stat))
                .is_none_or(|(found, stat)| self.was_taken(path, &ours, &stat, &found.stat))
            {
                self.state.agreed.insert(path.into(), ours);
            }
            return Ok(None);
        }
        if are_folders && path.ends_with(".git") {
            return Ok(None);
        }
        // Both sides had removed what was applied, so another file there is the user's own.
        let is_another = self.state.bases.get(path).is_some_and(|it| *it != ours);
        let were_absent = self.state.agreed.get(path) == Some(&None);
        if theirs.is_none() && is_another && were_absent && !self.is_tracked(path) {
            self.state.bases.insert(path.into(), None);
        }
        // Again, in case the user saved it while it was read.
        let stat = self.host.stat(path)?;
        self.note_if_moved(path);
        let known = self.base(path, stat.as_ref(), &ours, &theirs)?;
        let is_known = known.is_some();
        let (base, base_bytes) = known.unwrap_or((ours.clone(), None));
        let mut touched = Touched {
            path: path.into(),
            found,
            theirs,
            ours,
            base,
            base_bytes,
            is_base_later: false,
            outcome: Outcome::Conflict,
            withheld: None,
        };
        let later = self.later_base(&touched, is_known);
        let is_known = is_known || later.is_some();
        if let Some(later) = later {
            (touched.base, touched.base_bytes) = later;
            touched.is_base_later = true;
        }
        if is_known && touched.base == touched.theirs && touched.theirs != Some(Version::Other) {
            let is_spared = touched.theirs.is_none()
                && stat.is_some_and(|it| !kind_of(&it).is_dir())
                && !self.state.bases.contains_key(path);
            return Ok(is_spared.then_some(touched));
        }
        if is_known {
            touched.outcome = if touched.base == touched.ours {
                Outcome::Clean
            } else {
                self.merge(&touched)
            };
        }
        let is_done =
            matches!(&touched.outcome, Outcome::Merged(it, _) if Some(it) == touched.ours.as_ref());
        Ok((!is_done).then_some(touched))
    }

    fn merge(&self, touched: &Touched) -> Outcome {
        let merged = || {
            let mode = |it: &Option<Version>| {
                it.as_ref()
                    .filter(|it| it.hash().is_some())
                    .map(Version::mode)
            };
            let (base, ours, theirs) = (
                mode(&touched.base)?,
                mode(&touched.ours)?,
                mode(&touched.theirs)?,
            );
            let mode = match (ours == base, (theirs ^ base) & 0o100 == 0) {
                (true, _) => theirs,
                (false, true) => ours,
                (false, false) => executable_as(ours, theirs),
            } & 0o777;
            // A change of mode alone merges with any contents, even those that are not text.
            for (one, other) in [
                (&touched.ours, &touched.theirs),
                (&touched.theirs, &touched.ours),
            ] {
                if one.as_ref()?.hash() == touched.base.as_ref()?.hash()
                    && let Some(Version::File { size, sha256, .. }) = other.clone()
                {
                    return Some(Outcome::Merged(
                        Version::File { mode, size, sha256 },
                        Vec::new(),
                    ));
                }
            }
            let ours = self.host.read(&touched.path, MAX_TEXT_BYTES).ok()??;
            let bytes = patch::merge(&self.old_bytes(touched)?, &ours, &self.new_bytes(touched)?)?;
            Some(Outcome::Merged(Version::of_bytes(mode, &bytes), bytes))
        };
        merged().unwrap_or(Outcome::Conflict)
    }

    /// The base's contents, or a link's target. `None` if they are too large or not at hand.
    pub fn old_bytes(&self, touched: &Touched) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match &touched.base {
            Some(Version::File { size, .. }) if *size > MAX_TEXT_BYTES => return None,
            Some(Version::File { .. }) if touched.base_bytes.is_some() => {
                return touched.base_bytes.clone();
            }
            Some(Version::File { .. }) if touched.base == touched.ours => {
                return self.host.read(&touched.path, MAX_TEXT_BYTES).ok()?;
            }
            Some(file @ Version::File { .. }) => {
                state::objects(self.stored)
                    .open(file)
                    .ok()?
                    .read_to_end(&mut bytes)
                    .ok()?;
            }
            Some(Version::Link(target)) => bytes = target.0.as_os_str().as_bytes().into(),
            _ => {}
        }
        Some(bytes)
    }

    /// The same for the sandbox's. They are those that were hashed, even if it is still running.
    pub fn new_bytes(&self, touched: &Touched) -> Option<Vec<u8>> {
        match &touched.theirs {
            Some(file @ Version::File { mode, .. }) => {
                let tree = self.layers.tree(touched.found.as_ref()?).ok()?;
                let bytes = tree.read(&touched.path, MAX_TEXT_BYTES).ok()??;
                (Version::of_bytes(*mode, &bytes) == *file).then_some(bytes)
            }
            Some(Version::Link(target)) => Some(target.0.as_os_str().as_bytes().into()),
            _ => Some(Vec::new()),
        }
    }
}
