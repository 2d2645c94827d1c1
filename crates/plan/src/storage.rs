//! Where a sandbox that lasts keeps its files, and where fumehood keeps its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::environment::HostEnvironment;
use crate::paths::trace;

/// The parts of each layer. It has the last only if its sandbox has an image.
pub const SCRATCH: &str = "scratch";
pub const PROJECT: &str = "project";
pub const ROOT: &str = "root";

/// Every path is real, and is in the store.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Storage {
    pub name: String,
    pub store: PathBuf,
    /// The layer that the sandbox writes to. Without overlays, its copy of the project is in its scratch.
    pub top: PathBuf,
    pub overlays: Option<Overlays>,
    /// Whether the workspace is a private copy.
    pub is_under_review: bool,
    /// The folders that the disk limit covers, and how much they may hold beyond it.
    pub counted: Vec<PathBuf>,
    pub allowance: u64,
    /// Files for its home, by their paths from there. One that exists is left as it is.
    pub seeds: BTreeMap<PathBuf, String>,
    /// With this, the working folder is the home too, and has this path where that can be.
    pub home: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overlays {
    /// Overlayfs's own.
    pub work: PathBuf,
    /// Newest first. There is at least one.
    pub frozen: Vec<PathBuf>,
}

/// The one in use, and then any other place where it would be without the variable.
fn places(host: &HostEnvironment, variable: &str, in_home: &str, name: &str) -> Vec<PathBuf> {
    let tops = [host.path(variable), host.in_home(in_home)];
    let mut places = Vec::from_iter(tops.into_iter().flatten().map(|it| it.join(name)));
    places.dedup();
    places
}

pub fn stores(host: &HostEnvironment) -> Vec<PathBuf> {
    places(host, "XDG_STATE_HOME", ".local/state", "fumehood")
}

pub fn image_caches(host: &HostEnvironment) -> Vec<PathBuf> {
    places(host, "XDG_CACHE_HOME", ".cache", "fumehood/images")
}

/// The real paths of both. No sandbox may see into one.
pub fn real_stores(host: &HostEnvironment) -> Vec<PathBuf> {
    let real = |store: PathBuf| trace(&store).ok().map(|(real, _)| real);
    stores(host)
        .into_iter()
        .chain(image_caches(host))
        .filter_map(real)
        .collect()
}

/// Where the copy of the packages' settings is, or may come to be.
pub fn places_for_defaults() -> impl Iterator<Item = PathBuf> {
    let uid = rustix::process::geteuid();
    let runtime = if uid.is_root() {
        "/run".into()
    } else {
        format!("/run/user/{}", uid.as_raw())
    };
    let name = format!("fumehood-{}", uid.as_raw());
    [runtime, "/dev/shm".into()]
        .into_iter()
        .map(move |it| Path::new(&it).join(&name))
}
