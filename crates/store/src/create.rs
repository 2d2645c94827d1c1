//! Makes a sandbox's files: new ones, or a fork of another's.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use fumehood_plan::planted::read_text;
use fumehood_plan::storage::{PROJECT, SCRATCH};
use fumehood_policy::{Backend, Policy};
use fumehood_sys::folders;

use crate::copy::{self, Progress};
use crate::error::{Doing, Error, Result};
use crate::record::Record;
use crate::review::journal::inherit_last_apply;
use crate::review::manifest::Manifest;
use crate::review::snapshot;
use crate::sandbox::{Busy, SECCOMP, Stored};
use crate::store::{RECORD, Store, random_id};
use crate::tree::{self, Tree};

/// With an image's layers, all must fit in one overlay.
const MAX_LAYERS: usize = 200;
const MAX_PROFILE_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Overlays,
    Plain,
}

impl Store {
    /// The sandbox exists for others once its record is saved.
    fn reserve(&self, name: &str, record: Record) -> Result<Busy> {
        let folder = self.folder_of(name)?;
        // A sweep takes a folder that has no record and is not locked.
        let _unlisted = self.lock_layers(true)?;
        let lock = (fs::create_dir_all(&folder).and_then(|()| File::open(&folder)))
            .doing(format_args!("make {}", folder.display()))?;
        if lock.try_lock().is_err() || folder.join(RECORD).exists() {
            let fix = format!("choose another name, or remove it with `fumehood rm {name}`");
            return Err(Error::refused(
                format!("a sandbox is named {name} already"),
                fix,
            ));
        }
        // An earlier making may have been cut short.
        for left in fs::read_dir(&folder).doing("list the sandbox")?.flatten() {
            let _ = fs::remove_file(left.path()).or_else(|_| folders::remove(&left.path()));
        }
        File::create(folder.join("lock")).doing("make the sandbox's lock")?;
        let stored = Stored {
            store: self.clone(),
            name: name.into(),
            folder,
            record,
        };
        Ok(Busy {
            stored,
            _lock: lock,
        })
    }

    /// Without a name, one is made up. Call [`Busy::lay_out`] next.
    pub fn begin(
        &self,
        name: Option<&str>,
        policy: &Policy,
        is_under_review: bool,
    ) -> Result<Busy> {
        let record = Record::new(policy, is_under_review)?;
        if record.copied.is_some()
            && record
                .project
                .as_ref()
                .is_some_and(|it| self.root.starts_with(it))
        {
            let problem = format!("the project holds the store {}", self.root.display());
            return Err(Error::refused(
                problem,
                "review a smaller folder, or set XDG_STATE_HOME",
            ));
        }
        let read = |path| read_text(path, MAX_PROFILE_BYTES).doing("read the seccomp profile");
        let profile = policy.seccomp.as_deref().map(read).transpose()?;
        let made_up = format!("run-{}", random_id()?.get(..8).unwrap_or_default());
        let busy = self.reserve(name.unwrap_or(&made_up), record)?;
        let copy = |text| fs::write(busy.stored.folder.join(SECCOMP), text);
        profile
            .map(copy)
            .transpose()
            .doing("keep the seccomp profile")?;
        Ok(busy)
    }
}

/// An overlay would show another file system's mount point as an empty folder.
fn has_mounts_beneath(project: &Path) -> bool {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let escaped = project
        .to_string_lossy()
        .replace('\\', "\\134")
        .replace(' ', "\\040")
        + "/";
    let is_beneath = |line: &str| {
        line.split(' ')
            .nth(4)
            .is_some_and(|it| it.starts_with(&escaped))
    };
    String::from_utf8_lossy(&table).lines().any(is_beneath)
}

impl Busy {
    pub fn may_have_overlays(&self) -> bool {
        let Stored { record, folder, .. } = &self.stored;
        let copied = record
            .project
            .as_deref()
            .filter(|_| record.copied.is_some());
        tree::make_opaque(folder).is_ok() && !copied.is_some_and(has_mounts_beneath)
    }

    /// Makes its files, in place of any that an earlier try made, and saves its record.
    pub fn lay_out(
        &mut self,
        backend: Backend,
        layout: Layout,
        progress: Progress<'_>,
    ) -> Result<()> {
        let has_plain_files = self.stored.record.layers.is_none() && self.stored.top().exists();
        self.stored.record.backend = backend;
        if layout == Layout::Plain && has_plain_files {
            return self.save(false);
        }
        let store = self.stored.store.clone();
        let _unlisted = store.lock_layers(true)?;
        let (top, review) = (self.stored.top(), self.stored.review());
        let _ = [&top, &review].map(|folder| folders::remove(folder));
        let record = &self.stored.record;
        let project = record.project.clone().filter(|_| record.copied.is_some());
        let mode = project
            .as_deref()
            .map(fs::metadata)
            .transpose()
            .doing("examine the project")?;
        let mode =
            Permissions::from_mode(mode.map_or(0, |it| it.permissions().mode() & 0o777) | 0o700);
        let id = (layout == Layout::Overlays).then(random_id).transpose()?;
        let first = id.as_deref().map(|id| store.layer(id));
        let make = || match &first {
            Some(first) => [first, &top]
                .into_iter()
                .try_for_each(|layer| self.stored.make_parts(layer, mode.clone())),
            None => fs::create_dir_all(top.join(SCRATCH)),
        };
        make().doing("make the sandbox's folders")?;
        self.stored.record.layers = id.map(|id| vec![id]);
        if let Some(project) = project {
            let copy = first.map(|it| it.join(PROJECT));
            snapshot::take(&self.stored, &project, copy.as_deref(), progress)?;
            self.stored.record.allowance = self
                .stored
                .plain_copy()
                .map_or(0, |it| folders::bytes_used(&it));
        }
        self.save(false)
    }

    /// `is_stopped` lets the two share what this one has written. Otherwise it must be frozen meanwhile.
    pub fn fork(&mut self, name: &str, is_stopped: bool, progress: Progress<'_>) -> Result<Busy> {
        let store = self.stored.store.clone();
        let mut record = self.stored.record.clone();
        record.created = SystemTime::now();
        let mut fork = store.reserve(name, record)?;
        match self.fill(&mut fork, is_stopped, progress) {
            Ok(()) => Ok(fork),
            Err(error) => fork.remove().and(Err(error)),
        }
    }

    fn fill(&mut self, fork: &mut Busy, is_stopped: bool, progress: Progress<'_>) -> Result<()> {
        let (from, to) = (self.stored.clone(), fork.stored.clone());
        let _unlisted = from.store.lock_layers(true)?;
        let inherit = || {
            let _ = fs::hard_link(from.folder.join(SECCOMP), to.folder.join(SECCOMP));
            from.review()
                .exists()
                .then(|| copy::by_linking(&from.review(), &to.review()))
                .transpose()?;
            io::Result::Ok(())
        };
        inherit().doing("copy the sandbox's records")?;
        inherit_last_apply(&from, &to)?;
        let layers = self.stored.record.layers.as_mut();
        if let Some(layers) = layers.filter(|it| is_stopped && it.len() < MAX_LAYERS) {
            let is_empty =
                |part| fs::read_dir(from.top().join(part)).is_ok_and(|mut it| it.next().is_none());
            if !from.parts().all(is_empty) {
                layers.insert(0, random_id()?);
                self.save(true)?;
                self.finish_freezing().doing("freeze the sandbox's files")?;
            }
            fork.stored.record.layers = self.stored.record.layers.clone();
            fork.finish_freezing().doing("make the fork's folders")?;
        } else {
            let top =
                Tree::in_store(&from.top()).and_then(|top| fs::create_dir(to.top()).map(|()| top));
            copy::tree(
                &top.doing("open the sandbox's files")?,
                Path::new(""),
                &to.top(),
                |_, _| true,
                progress,
            )?;
            if let Some(manifest) = Manifest::read(&from)? {
                manifest.save(&to, Some(&from))?;
            }
        }
        fork.save(false)
    }
}
