//! Lists the cache, and removes what is no longer wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use fumehood_store::json::{self, Name as StoredPath};
use fumehood_store::{Doing, Error, Result, Store};
use fumehood_sys::folders;
use serde::de::DeserializeOwned;

use crate::cache::{Cache, Image, Name};
use crate::digest::Digest;
use crate::pull::canonical;

const SHORTEST_PREFIX: usize = 6;

pub struct Listed {
    /// `None` if its name has been removed, or has come to mean another image.
    pub reference: Option<String>,
    pub digest: String,
    /// Of its files, shared or not.
    pub bytes: u64,
    pub pulled: Option<SystemTime>,
    /// The stored sandboxes that have it.
    pub sandboxes: Vec<String>,
}

impl Cache {
    fn entries(&self, folder: &str) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.folder(folder)).doing("list the image cache")?;
        Ok(entries.flatten().map(|it| it.path()).collect())
    }

    /// By their files' names. A draft has an extension, and is left out.
    fn records<T: DeserializeOwned>(&self, folder: &str) -> Result<BTreeMap<Digest, T>> {
        let mut all = BTreeMap::new();
        for file in self.entries(folder)? {
            if let Some(key) = file
                .file_name()
                .and_then(|it| Digest::from_hex(it.to_str()?))
            {
                all.extend(json::read(&file)?.map(|record| (key, record)));
            }
        }
        Ok(all)
    }

    pub fn list(&self) -> Result<Vec<Listed>> {
        let (names, mut listed, mut users) =
            (self.records::<Name>("names")?, Vec::new(), Vec::new());
        for store in self.records::<StoredPath>("stores")?.into_values() {
            users.extend(Store::images_in(&store.0)?);
        }
        for (digest, image) in self.records::<Image>("images")? {
            let mut own = Vec::from_iter(names.values().filter(|it| it.digest == digest).map(Some));
            own.extend(own.is_empty().then_some(None));
            let digest = digest.to_string();
            listed.extend(own.into_iter().map(|name| {
                Listed {
                    reference: name.map(|it| it.reference.clone()),
                    digest: digest.clone(),
                    bytes: image.bytes,
                    pulled: name.map(|it| it.pulled),
                    sandboxes: users
                        .iter()
                        .filter(|it| it.1 == digest)
                        .map(|it| it.0.clone())
                        .collect(),
                }
            }));
        }
        listed.sort_by_key(|it| it.reference.clone());
        Ok(listed)
    }

    /// `named` is a reference, or the start of a digest. An image goes with its last name.
    pub fn remove(&self, named: &str) -> Result<()> {
        let (_alone, listed) = (self.lock_alone()?, self.list()?);
        let (reference, start) = (canonical(named).ok(), named.trim_start_matches("sha256:"));
        let mut meant = Vec::from_iter(
            listed
                .iter()
                .filter(|it| it.reference.is_some() && it.reference == reference),
        );
        if meant.is_empty() && start.len() >= SHORTEST_PREFIX {
            meant.extend(listed.iter().filter(|it| {
                it.digest
                    .rsplit(':')
                    .next()
                    .is_some_and(|it| it.starts_with(start))
            }));
        }
        let Some(first) = meant
            .first()
            .filter(|first| meant.iter().all(|it| it.digest == first.digest))
        else {
            return Err(Error::refused(
                format!("no one image is named {named}"),
                "see `fumehood image ls`",
            ));
        };
        let is_last = listed.iter().filter(|it| it.digest == first.digest).count() == meant.len();
        match is_last.then(|| self.claim(&first.digest)).transpose()? {
            Some(Err(user)) => Err(Error::refused(
                format!("{named} is in use by {user}"),
                "end or remove that first",
            )),
            claim => {
                meant
                    .iter()
                    .try_for_each(|it| self.forget(it, claim.is_some()))?;
                self.sweep().map(drop)
            }
        }
    }

    /// Removes what no sandbox uses, but keeps an image that has a name unless `all`. Returns the bytes freed.
    pub fn prune(&self, all: bool) -> Result<u64> {
        let _alone = self.lock_alone()?;
        let listed = self.list()?;
        let unwanted = listed.iter().filter(|it| all || it.reference.is_none());
        for digest in BTreeSet::from_iter(unwanted.map(|it| &it.digest)) {
            if let Ok(_claim) = self.claim(digest)? {
                (listed.iter().filter(|it| it.digest == *digest))
                    .try_for_each(|it| self.forget(it, true))?;
            }
        }
        self.sweep()
    }

    fn lock_alone(&self) -> Result<File> {
        self.lock()
            .and_then(|it| it.lock().map(|()| it).doing("lock the image cache"))
    }

    /// Keeps others from starting on an image, or else says who has it.
    fn claim(&self, digest: &str) -> Result<std::result::Result<File, String>> {
        let file = self
            .folder("images")
            .join(digest.rsplit(':').next().unwrap_or_default());
        let lock = File::open(file).doing("open the image")?;
        if lock.try_lock().is_err() {
            return Ok(Err("a running sandbox or server".into()));
        }
        // Only now, since a sandbox that is being made holds the image until it has a record.
        let user = self
            .list()?
            .into_iter()
            .filter(|it| it.digest == digest)
            .flat_map(|it| it.sandboxes)
            .next();
        Ok(user.map_or(Ok(lock), |name| Err(format!("the sandbox {name}"))))
    }

    fn forget(&self, listed: &Listed, with_its_image: bool) -> Result<()> {
        let name = listed.reference.as_deref().map(|it| self.name_file(it));
        let image = listed
            .digest
            .parse()
            .ok()
            .filter(|_| with_its_image)
            .map(|it| self.image_file(&it));
        let mut files = name.into_iter().chain(image).filter(|it| it.exists());
        files
            .try_for_each(fs::remove_file)
            .doing("remove the image")
    }

    fn sweep(&self) -> Result<u64> {
        let images = self.records::<Image>("images")?.into_values();
        let used = BTreeSet::from_iter(images.flat_map(|it| it.layers).map(|it| self.layer(&it)));
        for layer in self
            .entries("layers")?
            .into_iter()
            .filter(|it| !used.contains(it))
        {
            // First, so that what is left by a kill is taken for no layer.
            let _ = fs::remove_file(layer.join("contents"));
            let _ = fs::rename(
                &layer,
                self.folder("partial")
                    .join(layer.file_name().unwrap_or_default()),
            )
            .or_else(|_| folders::remove(&layer));
        }
        // A pull that was cut short may have left the draft of a record.
        for file in [self.entries("names")?, self.entries("images")?].concat() {
            if file.extension().is_some() {
                let _ = fs::remove_file(file);
            }
        }
        let freed = folders::bytes_used(&self.folder("partial"));
        self.clear_partial()?;
        Ok(freed.saturating_sub(folders::bytes_used(&self.folder("partial"))))
    }

    /// Call it alone.
    pub(crate) fn clear_partial(&self) -> Result<()> {
        for left in self.entries("partial")? {
            let _ = fs::remove_file(&left).or_else(|_| folders::remove(&left));
        }
        Ok(())
    }
}
