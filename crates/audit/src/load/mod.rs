//! Turns a project's files into containers, as they are configured.

mod build;
mod compose;
mod compose_model;
mod compose_service;
mod devcontainer;
pub mod discover;
pub mod env_file;
mod features;
pub mod ignores;
mod keys;
pub mod lockfile;
mod metadata;
pub mod mount;
mod port;
mod run_args;

use crate::loader::Loader;
use crate::model::Container;

/// The containers, in groups that start together. Dev containers claim their Compose files and
/// Dockerfiles first, and what is left stands alone.
pub fn groups(loader: &mut Loader, found: &discover::Found) -> Vec<Vec<Container>> {
    type Load = fn(&mut Loader, &str) -> Vec<Container>;
    let kinds: [(&[String], Load); 3] = [
        (&found.devcontainers, devcontainer::load),
        (&found.compose_files, compose::load_alone),
        (&found.dockerfiles, build::load_alone),
    ];
    let mut groups = Vec::new();
    for (paths, load) in kinds {
        for path in paths {
            if !loader.claimed.contains(path) && !loader.exhausted() {
                groups.push(load(loader, path));
            }
        }
    }
    groups
}
