//! One sandbox's folder.
//!
//! ```text
//! record.json   seccomp.json
//! lock          held while it runs
//! socket        its supervisor's
//! top/  work/   its own layer, and overlayfs's folder
//! logs/         of detached commands
//! review/       what its changes are judged against, which a fork inherits
//! ```

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fumehood_plan::storage::{Overlays, PROJECT, ROOT, SCRATCH, Storage};
use fumehood_policy::Policy;
use fumehood_sys::folders;

use crate::error::{Doing, Error, Result};
use crate::json;
use crate::record::Record;
use crate::store::{RECORD, Store};

pub const SECCOMP: &str = "seccomp.json";
/// In `work`, it says that this is whole, and that no run has used it.
const CLEAN: &str = "clean";

#[derive(Debug, Clone)]
pub struct Stored {
    pub store: Store,
    pub name: String,
    pub folder: PathBuf,
    pub record: Record,
}

/// A sandbox that no other command is starting, forking, reviewing or removing.
pub struct Busy {
    pub stored: Stored,
    pub(crate) _lock: File,
}

impl Stored {
    pub fn open(name: &str) -> Result<Self> {
        let store = Store::open()?.ok_or_else(|| Error::Missing(name.into()))?;
        Self::in_store(&store, name)
    }

    pub fn in_store(store: &Store, name: &str) -> Result<Self> {
        let folder = store.folder_of(name)?;
        Ok(Self {
            record: json::read(&folder.join(RECORD))?.ok_or_else(|| Error::Missing(name.into()))?,
            store: store.clone(),
            name: name.into(),
            folder,
        })
    }

    /// Waits for other commands, and reads the record again.
    pub fn lock(&self) -> Result<Busy> {
        let busy = self.lock_to_remove()?;
        busy.finish_freezing()
            .doing("finish a fork that was cut short")?;
        Ok(busy)
    }

    /// Leaves a fork of it unfinished, which a full disk may have no room for.
    pub fn lock_to_remove(&self) -> Result<Busy> {
        let lock = File::open(&self.folder).map_err(|_| Error::Missing(self.name.clone()))?;
        lock.lock().doing("lock the sandbox")?;
        let stored = Self::in_store(&self.store, &self.name)?;
        let inode = |it: fs::Metadata| std::os::unix::fs::MetadataExt::ino(&it);
        if lock.metadata().map(inode).ok() != stored.folder.metadata().map(inode).ok() {
            // It was removed meanwhile, and another has its name.
            return stored.lock_to_remove();
        }
        Ok(Busy {
            stored,
            _lock: lock,
        })
    }

    pub fn policy(&self) -> Result<Policy> {
        let mut policy = self.record.policy()?;
        // The original may be where the sandbox can write.
        policy.seccomp = policy.seccomp.map(|_| self.folder.join(SECCOMP));
        Ok(policy)
    }

    pub fn top(&self) -> PathBuf {
        self.folder.join("top")
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    pub(crate) fn review(&self) -> PathBuf {
        self.folder.join("review")
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &'static str> + use<> {
        let (has_image, has_overlays) = (self.record.image.is_some(), self.record.layers.is_some());
        [SCRATCH]
            .into_iter()
            .chain(has_image.then_some(ROOT))
            .chain(has_overlays.then_some(PROJECT))
    }

    /// The project's part is the last, and so says that a layer is whole.
    pub(crate) fn make_parts(&self, layer: &Path, project_mode: Permissions) -> io::Result<()> {
        fs::create_dir_all(layer.join(SCRATCH))?;
        if self.record.image.is_some() {
            fs::create_dir_all(layer.join(ROOT))?;
            fs::set_permissions(layer.join(ROOT), Permissions::from_mode(0o755))?;
        }
        fs::create_dir_all(layer.join(PROJECT))?;
        fs::set_permissions(layer.join(PROJECT), project_mode)
    }

    pub(crate) fn frozen(&self) -> Vec<PathBuf> {
        let ids = self.record.layers.iter().flatten();
        ids.map(|id| self.store.layer(id)).collect()
    }

    /// Where the private copy is, if it is a plain one.
    pub fn plain_copy(&self) -> Option<PathBuf> {
        let is_plain = self.record.copied.is_some() && self.record.layers.is_none();
        is_plain.then(|| self.top().join(SCRATCH).join(PROJECT))
    }

    /// Of its own files, and of the layers that it may share.
    pub fn bytes_used(&self) -> u64 {
        let all = self.frozen().into_iter().chain([self.folder.clone()]);
        all.map(|it| folders::bytes_used(&it))
            .fold(0, u64::saturating_add)
    }

    /// Open for writing, and not locked.
    pub fn open_lock(&self) -> Result<File> {
        let opened = File::options()
            .read(true)
            .write(true)
            .open(self.folder.join("lock"));
        opened.doing("open the sandbox's lock")
    }

    /// Whether a fork of it is under way or was cut short. Locking it waits for that, or finishes it.
    pub fn is_freezing(&self) -> bool {
        let newest = self.record.layers.iter().flatten().next();
        newest
            .is_some_and(|id| !self.store.layer(id).exists() || !self.top().join(PROJECT).exists())
    }

    pub fn is_running(&self) -> bool {
        self.open_lock()
            .is_ok_and(|lock| lock.try_lock_shared().is_err())
    }
}

impl Busy {
    /// Returns the lock that says that it runs. `None` if another still has that after `patience`.
    pub fn claim(&self, patience: Duration) -> Result<Option<File>> {
        let (lock, started) = (self.stored.open_lock()?, Instant::now());
        while lock.try_lock().is_err() {
            if started.elapsed() > patience {
                return Ok(None);
            }
            std::thread::sleep(Duration::from_micros(200) + started.elapsed() / 10);
        }
        Ok(Some(lock))
    }

    /// Call it with a claim, just before each start.
    pub fn storage(&self) -> Result<Storage> {
        let Stored { record, folder, .. } = &self.stored;
        record.check_grants()?;
        let (top, work) = (self.stored.top(), folder.join("work"));
        let prepare = || {
            // Its own commands may have closed these.
            for part in self.stored.parts().map(|part| top.join(part)) {
                let mode = part.metadata()?.permissions().mode() | 0o700;
                fs::set_permissions(part, Permissions::from_mode(mode))?;
            }
            if record.layers.is_some() {
                // A volatile mount leaves a mark there, which would refuse the next.
                if work.exists() && !work.join(CLEAN).exists() {
                    folders::remove(&work)?;
                }
                if !work.exists() {
                    self.stored
                        .make_parts(&work, Permissions::from_mode(0o700))?;
                    File::create(work.join(CLEAN))?;
                }
            }
            io::Result::Ok(())
        };
        prepare().doing("prepare the sandbox's files")?;
        Ok(Storage {
            name: self.stored.name.clone(),
            seeds: (record.agent.as_ref().map(|it| it.seeds.clone())).unwrap_or_default(),
            store: self.stored.store.root.clone(),
            counted: vec![top.clone(), self.stored.logs()],
            top,
            overlays: (record.layers.as_ref()).map(|_| Overlays {
                work,
                frozen: self.stored.frozen(),
            }),
            is_under_review: record.copied.is_some(),
            allowance: record.allowance,
            home: None,
        })
    }

    /// The same, for one run.
    pub fn storage_for_a_run(&self) -> Result<Storage> {
        let storage = self.storage()?;
        let mark = storage
            .overlays
            .as_ref()
            .map(|it| fs::remove_file(it.work.join(CLEAN)));
        mark.transpose()
            .doing("prepare the sandbox's files")
            .map(|_| storage)
    }

    /// With `is_durable`, it outlasts a loss of power.
    pub fn save(&self, is_durable: bool) -> Result<()> {
        json::write(
            &self.stored.folder.join(RECORD),
            &self.stored.record,
            is_durable,
        )
    }

    /// A record lists a new layer before that is made from the top, so a crash between the two loses nothing.
    pub(crate) fn finish_freezing(&self) -> io::Result<()> {
        let (top, frozen) = (self.stored.top(), self.stored.frozen());
        let Some(newest) = frozen.first() else {
            return Ok(());
        };
        if !newest.exists() {
            fs::rename(&top, newest)?;
        }
        if !top.join(PROJECT).exists() {
            self.stored
                .make_parts(&top, newest.join(PROJECT).metadata()?.permissions())?;
        }
        Ok(())
    }

    /// It must be stopped.
    pub fn remove(self) -> Result<()> {
        let store = self.stored.store.clone();
        store.discard(&self.stored.folder)?;
        drop(self);
        store.sweep()
    }
}
