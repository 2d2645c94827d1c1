//! Keeps the index and a copy of the defaults in memory, since hashing them would take longer than a
//! whole start. A copy that has grown old still holds only what a package installed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::index::{Entry, Found, Kind};
use crate::storage::places_for_defaults as places;

/// No sandbox can set the set-user-id bit, so none can have made a folder that has it.
const SEALED: u32 = 0o4700;

fn is_own(folder: &Path) -> bool {
    folder.symlink_metadata().is_ok_and(|it| {
        it.is_dir()
            && it.mode() & 0o7777 == SEALED
            && it.uid() == rustix::process::geteuid().as_raw()
    })
}

/// Those that a later run may trust, and so that no sandbox may write. Makes one if there is none.
pub fn folders() -> Vec<PathBuf> {
    let _ = top();
    Vec::from_iter(
        places()
            .filter(|it| is_own(it))
            .flat_map(|it| it.canonicalize()),
    )
}

fn top() -> Option<PathBuf> {
    let make = |folder: &PathBuf| {
        rustix::fs::mkdir(folder, 0o700.into()).is_ok()
            && fs::set_permissions(folder, fs::Permissions::from_mode(SEALED)).is_ok()
    };
    places()
        .find(|it| is_own(it))
        .or_else(|| places().find(make))
}

pub struct Cache(PathBuf);

impl Cache {
    /// Containers that share /dev/shm each have an /etc of their own.
    pub fn open(etc: &fs::Metadata) -> Option<Self> {
        Some(Self(top()?.join(format!(
            "etc-2-{:x}-{:x}",
            etc.dev(),
            etc.ino()
        ))))
    }

    pub fn copy(&self) -> PathBuf {
        self.0.join("files")
    }

    /// `None` unless it was written with `key`.
    pub fn read<T: DeserializeOwned>(&self, name: &str, key: i64) -> Option<T> {
        let (written, value): (i64, T) =
            serde_json::from_slice(&fs::read(self.0.join(name)).ok()?).ok()?;
        (written == key).then_some(value)
    }

    pub fn write(&self, name: &str, key: i64, value: &impl Serialize) -> io::Result<()> {
        let _turn = self.lock()?;
        self.replace(&self.0.join(name), &serde_json::to_vec(&(key, value))?)
    }

    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.copy())?;
        let folder = File::open(&self.0)?;
        folder.lock().map(|()| folder)
    }

    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let draft = self.0.join("draft");
        fs::write(&draft, contents)?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644))?;
        fs::rename(draft, path)
    }

    /// It is changed in place, since running sandboxes have it mounted.
    pub fn renew_copy(&self, found: &Found) -> io::Result<()> {
        let (_turn, copy) = (self.lock()?, self.copy());
        let open_up = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o755));
        let is_folder = |kind: &Kind| matches!(kind, Kind::Folder | Kind::MixedFolder);
        let wanted = found
            .iter()
            .map(|(Entry(path, kind, _), _)| (copy.join(path), is_folder(kind)));
        remove_others(&copy, &wanted.collect())?;
        open_up(&copy)?;
        for (Entry(path, kind, _), contents) in found {
            let place = copy.join(path);
            match kind {
                Kind::File
                    if !place.is_symlink() && fs::read(&place).is_ok_and(|it| it == *contents) => {}
                Kind::File => self.replace(&place, contents)?,
                Kind::Link(target) if place.read_link().is_ok_and(|it| it == *target) => {}
                Kind::Link(target) => {
                    let _ = fs::remove_file(&place);
                    std::os::unix::fs::symlink(target, place)?;
                }
                _ => fs::create_dir_all(&place).and_then(|()| open_up(&place))?,
            }
        }
        Ok(())
    }
}

/// `wanted` says of each path whether it is a folder.
fn remove_others(folder: &Path, wanted: &BTreeSet<(PathBuf, bool)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let found = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?.is_dir())))?;
        match (wanted.contains(&found), found) {
            (true, (path, true)) => remove_others(&path, wanted)?,
            (true, _) => {}
            (false, (path, true)) => fs::remove_dir_all(path)?,
            (false, (path, false)) => fs::remove_file(path)?,
        }
    }
    Ok(())
}
