//! The folder that holds one user's images.
//!
//! ```text
//! version
//! names/HASH      a reference, and the image that it led to
//! images/HEX      an image's layers and how it starts; locked while it runs
//! layers/HEX/     `tree`, `contents` and a mark for each registry that sent it, by the digest of what was sent
//! stores/HASH     the path of a store whose sandboxes may use images
//! partial/        on its way in or out
//! ```
//!
//! Each is put in place whole, and only after all that it refers to.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fumehood_plan::storage;
use fumehood_policy::{Startup, Unpacked};
use fumehood_store::json::{self, Name as StoredPath};
use fumehood_store::{Doing, Result, Sealed};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

const SEALED: Sealed = Sealed {
    noun: "image cache",
    variable: "XDG_CACHE_HOME",
    places: storage::image_caches,
    version: 1,
    folders: &["names", "images", "layers", "stores", "partial"],
};

pub struct Cache {
    root: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Name {
    pub reference: String,
    pub digest: Digest,
    /// Of a local source, as it was when it was read.
    pub stamp: Option<Digest>,
    pub pulled: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    /// The top one first.
    pub layers: Vec<Digest>,
    pub startup: Startup,
    pub closed: Vec<PathBuf>,
    pub bytes: u64,
}

/// No image is removed while one of these exists for it.
pub struct Held {
    pub image: Unpacked,
    _lock: File,
}

impl Cache {
    /// `None` if this user has none yet.
    pub fn open() -> Result<Option<Self>> {
        Ok(SEALED.open()?.map(|root| Self { root }))
    }

    pub(crate) fn open_or_make() -> Result<Self> {
        SEALED.open_or_make().map(|root| Self { root })
    }

    pub(crate) fn folder(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(crate) fn name_file(&self, reference: &str) -> PathBuf {
        self.folder("names")
            .join(Digest::of(reference.as_bytes()).hex())
    }

    pub(crate) fn image_file(&self, digest: &Digest) -> PathBuf {
        self.folder("images").join(digest.hex())
    }

    pub(crate) fn layer(&self, digest: &Digest) -> PathBuf {
        self.folder("layers").join(digest.hex())
    }

    /// Pulls share it, and whoever removes anything has it alone.
    pub(crate) fn lock(&self) -> Result<File> {
        File::open(self.folder("layers")).doing("open the image cache")
    }

    pub(crate) fn name(&self, reference: &str) -> Result<Option<Name>> {
        json::read(&self.name_file(reference))
    }

    pub(crate) fn hold(&self, digest: &Digest) -> Result<Option<Held>> {
        let read = || {
            let (mut lock, mut bytes) = (File::open(self.image_file(digest))?, Vec::new());
            lock.lock_shared()?;
            if lock.metadata()?.nlink() == 0 {
                return Err(io::ErrorKind::NotFound.into());
            }
            lock.read_to_end(&mut bytes)?;
            io::Result::Ok((serde_json::from_slice::<Image>(&bytes)?, lock))
        };
        let (image, lock) = match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.doing(format_args!("read the image {digest}"))?,
        };
        let layers = image
            .layers
            .iter()
            .map(|it| Path::new(it.hex()).join("tree"));
        let image = Unpacked {
            digest: digest.to_string(),
            folder: self.folder("layers"),
            layers: layers.collect(),
            startup: image.startup,
            closed: image.closed,
        };
        Ok(Some(Held { image, _lock: lock }))
    }

    /// Call it with the lock, once its layers are in place.
    pub(crate) fn add(&self, name: &Name, image: &Image, is_named: bool) -> Result<()> {
        let _turn = self.take_a_turn()?;
        // One that exists may be locked.
        if !self.image_file(&name.digest).exists() {
            json::write(&self.image_file(&name.digest), image, true)?;
        }
        if is_named {
            json::write(&self.name_file(&name.reference), name, true)?;
        }
        Ok(())
    }

    /// From now on, an image that a sandbox of this store has is never removed.
    pub fn serve_store(&self, store: &Path) -> Result<()> {
        let file = self
            .folder("stores")
            .join(Digest::of(store.as_os_str().as_bytes()).hex());
        let _turn = self.take_a_turn()?;
        if !file.exists() {
            json::write(&file, &StoredPath(store.into()), true)?;
        }
        Ok(())
    }

    fn take_a_turn(&self) -> Result<File> {
        File::open(self.folder("names"))
            .and_then(|it| it.lock().map(|()| it))
            .doing("lock the image cache")
    }
}
