//! Turns a project's files into containers, as they are configured.

mod build;
mod compose;
mod compose_call;
mod compose_model;
mod compose_service;
mod devcontainer;
mod differences;
pub mod discover;
mod docker_exec;
mod docker_run;
pub mod documented_secrets;
mod engine_call;
pub mod env_file;
mod features;
mod heredocs;
pub mod host_doubts;
mod host_use;
pub mod ignores;
mod image_builds;
mod inline;
pub mod inspect;
mod instructions;
mod keys;
mod launcher;
mod launcher_code;
mod launcher_paths;
mod listed_mounts;
pub mod lockfile;
mod metadata;
pub mod mount;

pub mod code_lines;
mod extras;
mod fallback;
mod helper_scripts;
mod named_credentials;
mod opt_ins;
mod own_image;
mod port;
mod program;
mod program_value;
mod run_args;
pub mod running;
mod salvage;
mod shared_networks;
mod text_search;
mod unreached;
mod whole_program;

use crate::loader::Loader;
use crate::model::Container;

/// The containers, in groups that start together. Dev containers claim their Compose files and
/// Dockerfiles first, then Compose files and launchers do, and what is left stands alone.
pub fn groups(loader: &mut Loader, found: &discover::Found) -> Vec<Vec<Container>> {
    // A template is audited only for an image that is run, and only if there is nothing better.
    loader
        .dockerfiles
        .clone_from(if found.dockerfiles.is_empty() {
            &found.templates
        } else {
            &found.dockerfiles
        });
    let holders = inline::holders(loader, found);
    loader.inline_dockerfiles = inline::dockerfiles(loader, &holders);
    let mut launchers = launcher::follow_all(loader, found);
    let mut groups = unclaimed(loader, &found.devcontainers, devcontainer::load);
    groups.extend(compose_call::load(loader, &launchers));
    groups.extend(unclaimed(loader, &found.compose_files, compose::load_alone));
    groups.extend(inline::services(loader, &holders, &groups));
    if found.is_whole && !launchers.iter().any(launcher::Launcher::starts_workplace) {
        launchers.extend(fallback::launcher(loader, found, !groups.is_empty()));
    }
    groups.push(docker_run::load(loader, &launchers, found));
    groups.extend(unclaimed(loader, &found.dockerfiles, build::load_alone));
    groups.extend(inline::images(loader, &groups));
    extras::clear_wanted(loader, found, &launchers, &mut groups);
    docker_exec::apply(loader, &launchers, &mut groups);
    host_use::apply(loader, &launchers, &mut groups);
    host_doubts::apply(&launchers, &mut groups);
    text_search::apply(loader, found, &launchers, &mut groups);
    whole_program::apply(loader, found, &launchers, &mut groups);
    shared_networks::mark_created(&launchers, &mut groups);
    shared_networks::join(&mut groups);
    groups
}

fn unclaimed(
    loader: &mut Loader,
    paths: &[String],
    load: fn(&mut Loader, &str) -> Vec<Container>,
) -> Vec<Vec<Container>> {
    let mut groups = Vec::new();
    for path in paths {
        if !loader.claimed.contains(path) && !loader.exhausted() {
            loader.take_recent();
            let mut group = load(loader, path);
            let gaps = loader.take_recent();
            group
                .first_mut()
                .into_iter()
                .for_each(|first| first.gaps.extend(gaps.iter().cloned()));
            groups.push(group);
        }
    }
    groups
}
