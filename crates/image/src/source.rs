//! What a registry, an archive and a folder have in common.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::digest::Digest;

/// For a manifest, an index or a configuration. Registries take no larger manifest.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone)]
pub struct Blob {
    /// What its source knows it by.
    pub name: String,
    /// `None` if the source gives none.
    pub digest: Option<Digest>,
    pub size: Option<u64>,
}

pub struct Description {
    /// `None` for a bare tree of files, which its one layer then names.
    pub digest: Option<Digest>,
    pub config: Option<Vec<u8>>,
    /// The lowest first.
    pub layers: Vec<Blob>,
}

pub trait Source: Sync {
    fn describe(&self) -> io::Result<Description>;

    /// A registry's host. A layer that it has sent once is not downloaded from it again.
    fn server(&self) -> Option<&str> {
        None
    }

    /// Whether the server says that this very image may have the blob.
    fn offers(&self, _: &Blob) -> bool {
        false
    }

    /// Nothing is verified yet.
    fn copy(&self, blob: &Blob, to: &mut dyn Write) -> io::Result<()>;

    /// A small one, verified.
    fn read(&self, blob: &Blob) -> io::Result<Vec<u8>> {
        check_size(blob.size.unwrap_or(0))?;
        let mut bytes = Document::default();
        self.copy(blob, &mut bytes)?;
        verified(blob.digest.as_ref(), bytes.0)
    }
}

/// Takes no more than [`MAX_DOCUMENT_BYTES`].
#[derive(Default)]
pub struct Document(pub Vec<u8>);

impl Write for Document {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_size((self.0.len() + bytes.len()) as u64)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn fault(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

pub fn check_size(bytes: u64) -> io::Result<()> {
    match bytes {
        ..=MAX_DOCUMENT_BYTES => Ok(()),
        _ => Err(fault(format!(
            "a manifest or configuration of it passes {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        ))),
    }
}

pub fn verified(digest: Option<&Digest>, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    match digest.filter(|it| !it.matches(&bytes)) {
        Some(digest) => Err(fault(format!(
            "what came for {digest} does not have that digest"
        ))),
        None => Ok(bytes),
    }
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> io::Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| fault(format!("{what} is not valid: {error}")))
}

/// As an absolute path with no dots in it.
pub fn from_the_root(path: impl AsRef<Path>) -> PathBuf {
    let step = |mut path: PathBuf, part| {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
        path
    };
    path.as_ref().components().fold("/".into(), step)
}
