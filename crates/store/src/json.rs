//! The store's own small files. Each is replaced whole, and never changed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Doing, Result};

/// `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    parsed.doing(format_args!("read {}", path.display()))
}

/// With `is_durable`, it outlasts a loss of power.
pub fn write(path: &Path, value: &impl Serialize, is_durable: bool) -> Result<()> {
    let write = || {
        let draft = path.with_extension("new");
        let _ = fs::remove_file(&draft);
        let mut file = File::create_new(&draft)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        is_durable.then(|| file.sync_all()).transpose()?;
        fs::rename(draft, path)?;
        let folder = path.parent().filter(|_| is_durable);
        folder.map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().doing(format_args!("write {}", path.display()))
}

/// A path that need not be UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct Name(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(OsString),
}

impl From<Name> for Spelling {
    fn from(name: Name) -> Self {
        (name.0.into_os_string().into_string()).map_or_else(Self::Bytes, Self::Text)
    }
}

impl From<Spelling> for Name {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => bytes.into(),
        })
    }
}

/// For a map by path, as a list of pairs.
pub mod by_path {
    use std::collections::BTreeMap;

    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Name, PathBuf, Serialize};

    pub fn serialize<S: Serializer, T: Serialize>(
        map: &BTreeMap<PathBuf, T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(path, value)| (Name(path.clone()), value)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        from: D,
    ) -> Result<BTreeMap<PathBuf, T>, D::Error> {
        let pairs = Vec::<(Name, T)>::deserialize(from)?;
        Ok(pairs
            .into_iter()
            .map(|(name, value)| (name.0, value))
            .collect())
    }
}
