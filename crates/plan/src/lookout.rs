//! Notices what the user has put within reach of a sandbox since it started.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::environment::HostEnvironment;
use crate::paths::{Identity, identity};
use crate::plan::{Plan, Purpose};
use crate::refusal::Refusal;
use crate::rules::{self, Rules};
use crate::storage::PROJECT;

/// A file system's clock may be this far behind.
const TICK: Duration = Duration::from_millis(20);

pub struct Lookout {
    /// What has a blank mounted over it.
    blanked: Vec<(PathBuf, Identity)>,
    /// From the last look at the project that found nothing new.
    latest: Option<Rules>,
}

impl Lookout {
    pub fn of(plan: &Plan) -> Self {
        let blanks = plan.view.blanks.iter();
        let blanked = blanks
            .filter(|_| plan.purpose == Purpose::Lasting)
            .filter_map(|path| Some((path.clone(), identity(&path.symlink_metadata().ok()?))));
        Self {
            blanked: blanked.collect(),
            latest: None,
        }
    }

    /// Refuses if a secret has come into view. Returns whether a folder beneath the overlay has changed.
    pub fn check(&mut self, plan: &Plan) -> Result<bool, Refusal> {
        let last = self.latest.as_ref().unwrap_or(&plan.rules);
        let has_overlays = (plan.storage.as_ref()).is_some_and(|it| it.overlays.is_some());
        let has_changed =
            has_overlays && (last.listed.iter()).any(|(folder, when)| has_changed(folder, *when));
        let shown = match self.replaced(plan) {
            None if has_changed => self.added(plan)?,
            replaced => replaced,
        };
        let Some(path) = shown else {
            return Ok(has_changed);
        };
        let problem = format!(
            "{} is newer than the sandbox's start, and is not hidden",
            path.display()
        );
        Err(Refusal::request(problem)
            .fix("stop the sandbox, and its next start will hide the file"))
    }

    /// A mask falls off a file that the host replaces, unless an overlay lies between them.
    fn replaced(&self, plan: &Plan) -> Option<PathBuf> {
        let copy = plan.view.private_copy();
        let masked = (plan.rules.masked.iter())
            .filter(|(path, _)| !copy.is_some_and(|copy| path.starts_with(copy)))
            .map(|(path, hidden)| (path, identity(hidden)));
        let mut all = masked.chain(self.blanked.iter().map(|(path, it)| (path, *it)));
        all.find(|(path, then)| {
            path.symlink_metadata()
                .is_ok_and(|now| identity(&now) != *then)
        })
        .map(|(path, _)| path.clone())
    }

    /// Only beneath an overlay. Elsewhere a new file may be the sandbox's own.
    fn added(&mut self, plan: &Plan) -> Result<Option<PathBuf>, Refusal> {
        let layers = plan
            .storage
            .as_ref()
            .and_then(|it| Some((&it.top, &it.overlays.as_ref()?.frozen)));
        let Some((copy, (top, frozen))) = plan.view.private_copy().zip(layers) else {
            return Ok(None);
        };
        let rules = rules::compose(
            &plan.policy,
            &plan.view,
            &HostEnvironment::read(),
            copy.clone(),
        )?
        .0;
        let shows = |within: &Path| {
            let mut layers = frozen.iter().chain([top]);
            layers.all(|it| it.join(PROJECT).join(within).symlink_metadata().is_err())
        };
        let found = rules.masked.iter().find(|(path, file)| {
            !file.file_type().is_socket()
                && plan.rules.hides(path).is_none()
                && path.strip_prefix(copy).is_ok_and(shows)
        });
        let found = found.map(|(path, _)| path.clone());
        if found.is_none() {
            self.latest = Some(rules);
        }
        Ok(found)
    }
}

fn has_changed(folder: &Path, since: SystemTime) -> bool {
    let since = since
        .duration_since(SystemTime::UNIX_EPOCH + TICK)
        .unwrap_or_default();
    let since = (
        since.as_secs().cast_signed(),
        i64::from(since.subsec_nanos()),
    );
    !folder
        .symlink_metadata()
        .is_ok_and(|it| (it.ctime(), it.ctime_nsec()) < since)
}
