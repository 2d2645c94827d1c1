//! The folder that holds every stored sandbox of one user.
//!
//! ```text
//! version
//! layers/ID/        frozen, and shared by forks
//! sandboxes/NAME/   see `sandbox`
//! trash/            on its way out
//! ```

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fumehood_plan::environment::HostEnvironment;
use fumehood_plan::planted::Projects;
use fumehood_plan::{presence, storage};
use fumehood_policy::shell_word;
use fumehood_sys::folders;

use crate::error::{Doing, Error, Result};
use crate::json;
use crate::record::Record;

const VERSION: u64 = 1;
/// The set-user-id bit means nothing on a folder, is not inherited, and is one that no sandbox can set.
const SEAL: u32 = 0o4000;
const MAX_NAME_BYTES: usize = 64;
pub const RECORD: &str = "record.json";

#[derive(Debug, Clone)]
pub struct Store {
    /// Real.
    pub(crate) root: PathBuf,
}

pub fn random_id() -> Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
        .doing("choose a name")?;
    Ok(format!("{:016x}", u64::from_ne_bytes(random)))
}

impl Store {
    fn place() -> Result<PathBuf> {
        let named = storage::stores(&HostEnvironment::read()).into_iter().next();
        let named = named.ok_or_else(|| {
            Error::refused(
                "there is no folder to keep sandboxes in",
                "set XDG_STATE_HOME",
            )
        })?;
        let resolved = Projects::default()
            .resolve(&named)
            .doing(format_args!("reach {}", named.display()))?;
        Ok(resolved.map_err(|planted| planted.refusal("open the store"))?)
    }

    /// `None` if this user has none yet.
    pub fn open() -> Result<Option<Self>> {
        let root = Self::place()?;
        let shown = root.to_string_lossy();
        let metadata = match root.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.doing(format_args!("examine {shown}"))?,
        };
        let own = rustix::process::geteuid().as_raw();
        if metadata.uid() != own || metadata.mode() & 0o077 != 0 {
            let problem = format!("the store {shown} is not this user's alone");
            let fix = format!(
                "set XDG_STATE_HOME, or if you trust what is in it, make it yours with mode 700: {}",
                shell_word(&shown)
            );
            return Err(Error::refused(problem, fix));
        }
        // Whoever can write to a folder above could put another store in its place.
        let is_open =
            |it: fs::Metadata| ![0, own, 65534].contains(&it.uid()) || it.mode() & 0o1002 == 0o002;
        if let Some(folder) = root.ancestors().find(|it| it.metadata().is_ok_and(is_open)) {
            let problem = format!(
                "another user could replace the store, since {} is theirs to change",
                folder.display()
            );
            return Err(Error::refused(
                problem,
                "set XDG_STATE_HOME to a folder of your own",
            ));
        }
        let is_sealed = || root.metadata().is_ok_and(|it| it.mode() & SEAL != 0);
        if fs::read_dir(&root).is_ok_and(|mut it| it.next().is_some()) && !is_sealed() {
            let problem =
                format!("fumehood did not make the store {shown}, and a sandbox may have");
            let fix = format!(
                "remove it, or if it is a copy of your own: chmod u+s {}",
                shell_word(&shown)
            );
            return Err(Error::refused(problem, fix));
        }
        match json::read(&root.join("version"))? {
            Some(VERSION) => Ok(Some(Self { root })),
            Some(version) => {
                let problem = format!(
                    "the store {shown} has format {version}, and this fumehood reads only {VERSION}"
                );
                Err(Error::refused(problem, "upgrade fumehood"))
            }
            None => Ok(None),
        }
    }

    pub fn open_or_make() -> Result<Self> {
        if let Some(store) = Self::open()? {
            return Ok(store);
        }
        let root = Self::place()?;
        let make = |path: &Path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.doing(format_args!("make {}", path.display()))
        };
        make(&root)?;
        let making = File::open(&root)
            .and_then(|it| it.lock().map(|()| it))
            .doing("lock the store")?;
        if Self::open()?.is_none() {
            if presence::would_be_seen(&root) {
                let _ = fs::remove_dir(&root);
                let problem = format!("a running sandbox would see a store at {}", root.display());
                return Err(Error::refused(
                    problem,
                    "wait until it has ended, or set XDG_STATE_HOME",
                ));
            }
            (making.set_permissions(fs::Permissions::from_mode(SEAL | 0o700)))
                .doing("seal the store")?;
            ["layers", "sandboxes", "trash"]
                .into_iter()
                .try_for_each(|name| make(&root.join(name)))?;
            json::write(&root.join("version"), &VERSION, true)?;
        }
        drop(making);
        Ok(Self { root })
    }

    pub(crate) fn folder_of(&self, name: &str) -> Result<PathBuf> {
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
        let fits =
            name.len() <= MAX_NAME_BYTES && name.starts_with(|it: char| it.is_ascii_alphanumeric());
        // It is also a part of a name in git.
        let suits_git = !name.contains("..") && !name.ends_with('.') && !name.ends_with(".lock");
        if !(fits && suits_git && name.bytes().all(is_plain)) {
            let fix = format!(
                "use up to {MAX_NAME_BYTES} letters, digits, - and _, with single dots between them"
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

    /// Removes the layers that no sandbox has, and whatever else was discarded.
    pub(crate) fn sweep(&self) -> Result<()> {
        let lock = self.lock_layers(false)?;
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
