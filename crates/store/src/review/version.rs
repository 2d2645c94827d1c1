//! What is at a path.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Statx};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::json::Name;
use crate::tree::{Tree, kind_of};

/// A larger file is neither shown nor merged.
pub const MAX_TEXT_BYTES: u64 = 4 << 20;
/// A larger file is not even read, since a hole can give one any size.
pub const MAX_FILE_BYTES: u64 = 4 << 30;

/// A mode has no set-id bit, and always lets the owner in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    File {
        mode: u32,
        size: u64,
        sha256: String,
    },
    Link(Name),
    Folder {
        mode: u32,
    },
    /// A socket, a FIFO, a device or a huge file.
    Other,
}

/// Passes the bytes on to `copy`, and returns their length and hash.
fn digest(mut from: impl Read, mut copy: impl Write) -> io::Result<(u64, String)> {
    let (mut hash, mut size, mut chunk) = (Sha256::new(), 0, vec![0; 32 << 10]);
    while let length @ 1.. = from.read(&mut chunk)? {
        let bytes = chunk.get(..length).unwrap_or_default();
        hash.update(bytes);
        copy.write_all(bytes)?;
        size += length as u64;
    }
    Ok((size, format!("{:x}", hash.finalize())))
}

impl Version {
    pub fn of_bytes(mode: u32, bytes: &[u8]) -> Self {
        Self::File {
            mode,
            size: bytes.len() as u64,
            sha256: format!("{:x}", Sha256::digest(bytes)),
        }
    }

    pub fn of(tree: &Tree, path: &Path, stat: &Statx) -> io::Result<Self> {
        let mode = u32::from(stat.stx_mode) & 0o777;
        Ok(match kind_of(stat) {
            FileType::Directory => Self::Folder { mode: mode | 0o700 },
            FileType::Symlink => Self::Link(Name(tree.read_link(path)?)),
            FileType::RegularFile if stat.stx_size <= MAX_FILE_BYTES => {
                let (size, sha256) = digest(tree.open(path)?.take(MAX_FILE_BYTES), io::sink())?;
                Self::File {
                    mode: mode | 0o400,
                    size,
                    sha256,
                }
            }
            _ => Self::Other,
        })
    }

    pub fn at(tree: &Tree, path: &Path) -> io::Result<Option<Self>> {
        let stat = tree.stat(path)?;
        stat.map(|stat| Self::of(tree, path, &stat)).transpose()
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn hash(&self) -> Option<&str> {
        match self {
            Self::File { sha256, .. } => Some(sha256),
            _ => None,
        }
    }

    /// With the bits of its kind, as git writes it.
    pub fn mode(&self) -> u32 {
        match self {
            Self::File { mode, .. } => 0o100_000 | mode,
            Self::Link(_) => 0o120_000,
            Self::Folder { mode } => 0o040_000 | mode,
            Self::Other => 0,
        }
    }
}

/// `mode`, made executable or not as `other` is. Only those who may read it gain the right to run it.
pub fn executable_as(mode: u32, other: u32) -> u32 {
    match (mode & 0o100, other & 0o100) {
        (0, 0o100) => mode | ((mode & 0o444) >> 2),
        (0o100, 0) => mode & !0o111,
        _ => mode,
    }
}

/// Contents, by their hash.
pub struct Objects(pub PathBuf);

impl Objects {
    pub fn open(&self, version: &Version) -> io::Result<File> {
        File::open(
            self.0
                .join(version.hash().ok_or(io::ErrorKind::InvalidInput)?),
        )
    }

    /// Fails unless `contents` are those of `version`.
    pub fn add<R: Read>(
        &self,
        version: &Version,
        contents: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<()> {
        let Some(hash) = version.hash().filter(|hash| !self.0.join(hash).exists()) else {
            return Ok(());
        };
        let draft = self.0.join("new");
        fs::create_dir_all(&self.0)?;
        let _ = fs::remove_file(&draft);
        if digest(contents()?.take(MAX_FILE_BYTES), File::create_new(&draft)?)?.1 != hash {
            return Err(io::Error::other("it has changed since it was judged"));
        }
        fs::rename(draft, self.0.join(hash))
    }

    pub fn keep_only<'a>(&self, wanted: impl Iterator<Item = &'a Version>) {
        let wanted = std::collections::HashSet::<&str>::from_iter(wanted.filter_map(Version::hash));
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .to_str()
                .is_none_or(|name| !wanted.contains(name))
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
