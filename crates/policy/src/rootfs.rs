//! An image that is the sandbox's root.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rootfs {
    /// In a registry, or else a path.
    pub reference: String,
    /// `None` until it has been found in the cache.
    pub image: Option<Unpacked>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unpacked {
    pub digest: String,
    /// The real path that `layers` start from.
    pub folder: PathBuf,
    /// The top one first.
    pub layers: Vec<PathBuf>,
    pub startup: Startup,
    /// Folders that their owner cannot change, and files that it cannot read. The highest come first.
    pub closed: Vec<PathBuf>,
}

/// What an image says about its commands. Paths are absolute, and have no dots.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Startup {
    pub env: Vec<(String, String)>,
    pub directory: PathBuf,
    pub home: Option<PathBuf>,
    /// Its entry point, and then its default command.
    pub command: Vec<String>,
}

impl Rootfs {
    pub const WAYS_FORWARD: &str = "allow user namespaces, as `fumehood doctor` explains; or use Docker, with --image in place of --rootfs; or run fumehood inside a container of that image";

    pub fn new(reference: impl Into<String>) -> Self {
        Self {
            reference: reference.into(),
            image: None,
        }
    }

    /// By its spelling alone, so that no folder in a project can stand in for an image.
    pub fn is_path(reference: &str) -> bool {
        let (path, _) = Self::split_path(reference);
        let endings = ["/", ".tar", ".tar.gz", ".tgz", ".tar.zst"];
        path.starts_with(['/', '.', '~']) || endings.iter().any(|it| path.ends_with(it))
    }

    /// `PATH#NAME` chooses one of several images.
    pub fn split_path(reference: &str) -> (&str, Option<&str>) {
        let split = reference
            .rsplit_once('#')
            .filter(|(_, name)| !name.ends_with(".tar") && !name.ends_with('/'));
        split.map_or((reference, None), |(path, name)| (path, Some(name)))
    }

    /// `resolve` is given the path, if the reference is one.
    pub fn parse(
        written: &str,
        resolve: impl Fn(&str) -> Result<PathBuf, String>,
    ) -> Result<Self, String> {
        let written = written.trim();
        if !Self::is_path(written) {
            return Ok(Self::new(written));
        }
        let (path, name) = Self::split_path(written);
        let name = name.map(|it| format!("#{it}")).unwrap_or_default();
        Ok(Self::new(format!("{}{name}", resolve(path)?.display())))
    }
}
