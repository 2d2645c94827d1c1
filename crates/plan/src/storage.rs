//! Where a sandbox that lasts keeps its files, and where fumehood keeps its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::environment::HostEnvironment;
use crate::paths::trace;

/// The two parts of each layer.
pub const SCRATCH: &str = "scratch";
pub const PROJECT: &str = "project";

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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overlays {
    /// Overlayfs's own.
    pub work: PathBuf,
    /// Newest first. There is at least one.
    pub frozen: Vec<PathBuf>,
}

/// The store, and then any other place where it would be without `XDG_STATE_HOME`.
pub fn stores(host: &HostEnvironment) -> Vec<PathBuf> {
    let states = [host.path("XDG_STATE_HOME"), host.in_home(".local/state")];
    let mut stores = Vec::from_iter(states.into_iter().flatten().map(|it| it.join("fumehood")));
    stores.dedup();
    stores
}

/// Their real paths.
pub fn real_stores(host: &HostEnvironment) -> Vec<PathBuf> {
    let real = |store: &Path| trace(store).ok().map(|(real, _)| real);
    stores(host).iter().filter_map(|it| real(it)).collect()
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
