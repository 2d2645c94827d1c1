//! The folder that holds every stored sandbox of one user.
//!
//! ```text
//! version
//! layers/ID/        frozen, and shared by forks
//! sandboxes/NAME/   see `sandbox`
//! trash/            on its way out
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fumehood_plan::storage;
use fumehood_sys::{folders, random};

use crate::error::{Doing, Error, Result};
use crate::json;
use crate::record::Record;
use crate::sealed::Sealed;

const SEALED: Sealed = Sealed {
    noun: "store",
    variable: "XDG_STATE_HOME",
    places: storage::stores,
    version: 1,
    folders: &["layers", "sandboxes", "trash"],
};
const MAX_NAME_BYTES: usize = 64;
pub const RECORD: &str = "record.json";

#[derive(Debug, Clone)]
pub struct Store {
    /// Real.
    pub(crate) root: PathBuf,
}

pub fn random_id() -> Result<String> {
    random::name().doing("choose a name")
}

impl Store {
    /// `None` if this user has none yet.
    pub fn open() -> Result<Option<Self>> {
        Ok(SEALED.open()?.map(|root| Self { root }))
    }

    pub fn open_or_make() -> Result<Self> {
        SEALED.open_or_make().map(|root| Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Each sandbox of the store at `root` that has an image, with that one's digest.
    pub fn images_in(root: &Path) -> Result<Vec<(String, String)>> {
        let (store, mut found) = (Self { root: root.into() }, Vec::new());
        for name in root
            .join("version")
            .exists()
            .then(|| store.names())
            .transpose()?
            .unwrap_or_default()
        {
            let record = json::read::<Record>(&store.folder_of(&name)?.join(RECORD))?;
            found.extend(record.and_then(|it| it.image).map(|digest| (name, digest)));
        }
        Ok(found)
    }

    pub(crate) fn folder_of(&self, name: &str) -> Result<PathBuf> {
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
        let fits =
            name.len() <= MAX_NAME_BYTES && name.starts_with(|it: char| it.is_ascii_alphanumeric());
        // It is also a part of a name in git.
        let suits_git = !name.contains("..") && !name.ends_with('.') && !name.ends_with(".lock");
        if !(fits && suits_git && name.bytes().all(is_plain)) {
            let fix = format!(
                "use up to {MAX_NAME_BYTES} letters, digits, - and _, with single dots between them and no .lock at the end"
            );
            return Err(Error::refused(
                format!("{name:?} cannot be a sandbox's name"),
                fix,
            ));
        }
        Ok(self.root.join("sandboxes").join(name))
    }

    pub(crate) fn layer(&self, id: &str) -> PathBuf {
        self.root.join("layers").join(id)
    }

    fn names_in(&self, folder: &str) -> Result<BTreeSet<String>> {
        let entries = fs::read_dir(self.root.join(folder)).doing("list the store")?;
        Ok(entries
            .flatten()
            .flat_map(|it| it.file_name().into_string())
            .collect())
    }

    /// One that is being made, or whose making was cut short, has no record.
    pub fn names(&self) -> Result<BTreeSet<String>> {
        let mut names = self.names_in("sandboxes")?;
        names.retain(|name| {
            self.folder_of(name)
                .is_ok_and(|it| it.join(RECORD).exists())
        });
        Ok(names)
    }

    /// Shared by whoever makes a layer that no record lists yet.
    pub(crate) fn lock_layers(&self, is_shared: bool) -> Result<File> {
        let lock = |it: File| {
            if is_shared {
                it.lock_shared()
            } else {
                it.lock()
            }
            .map(|()| it)
        };
        File::open(self.root.join("layers"))
            .and_then(lock)
            .doing("lock the store")
    }

    /// Takes a folder from its place at once. [`Self::sweep`] removes it.
    pub(crate) fn discard(&self, folder: &Path) -> Result<()> {
        let trash = self.root.join("trash").join(random_id()?);
        // A full disk may have no room for the new name.
        (fs::rename(folder, trash).or_else(|_| folders::remove(folder)))
            .doing(format_args!("remove {}", folder.display()))
    }

    /// Removes half-made sandboxes, the layers that no sandbox has, and whatever else was discarded.
    pub fn sweep(&self) -> Result<()> {
        let lock = self.lock_layers(false)?;
        for name in self.names_in("sandboxes")? {
            let folder = self.root.join("sandboxes").join(name);
            let is_half_made = || matches!(folder.join(RECORD).try_exists(), Ok(false));
            // Its maker holds the lock, and may have saved the record just before letting go.
            if is_half_made()
                && let Some(_held) = File::open(&folder).ok().filter(|it| it.try_lock().is_ok())
                && is_half_made()
            {
                let _ = self.discard(&folder);
            }
        }
        let mut unused = self.names_in("layers")?;
        for name in self.names()? {
            match json::read::<Record>(&self.folder_of(&name)?.join(RECORD)) {
                Ok(record) => record
                    .into_iter()
                    .flat_map(|it| it.layers)
                    .flatten()
                    .for_each(|id| _ = unused.remove(&id)),
                // It could have any.
                Err(_) => unused.clear(),
            }
        }
        unused
            .iter()
            .try_for_each(|id| self.discard(&self.layer(id)))?;
        drop(lock);
        for name in self.names_in("trash")? {
            let folder = self.root.join("trash").join(name);
            // Another command may be at work on it.
            if let Some(_removing) = File::open(&folder).ok().filter(|it| it.try_lock().is_ok()) {
                let _ = folders::remove(&folder);
            }
        }
        Ok(())
    }
}
