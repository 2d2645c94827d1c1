//! Finds the launcher of a project whose shell scripts start no container to work in. It may be a
//! program, a Windows script, a task file or a command in a document.

use std::cmp::Reverse;

use super::discover::{Found, LauncherKind, is_named_like_launcher, launcher_kind};
use super::launcher::{self, Launcher};
use super::whole_program;
use crate::catalog::{agents, engines};
use crate::loader::Loader;
use crate::{limits, paths};

/// `has_containers` says whether a devcontainer.json or a Compose file describes any.
pub fn launcher(loader: &mut Loader, found: &Found, has_containers: bool) -> Option<Launcher> {
    let is_unstarted = !has_containers && !loader.dockerfiles.is_empty();
    let programs = programs(loader, found, is_unstarted);
    if let Some(launcher) = first(loader, &programs) {
        return Some(launcher);
    }
    let (mut documents, mut others): (Vec<_>, Vec<_>) = last_resorts(loader, found)
        .into_iter()
        .partition(|path| path.ends_with(".md"));
    if has_containers {
        if !whole_program::has_unused_image(loader, found) {
            others.retain(|path| launcher_kind(path).is_some_and(LauncherKind::is_for_windows));
        }
        return first(loader, &others)
            .filter(Launcher::starts_workplace)
            .or_else(|| whole_program::launcher(loader, found));
    }
    if is_unstarted {
        documents.insert(0, "README.md");
    }
    // A document's example counts before a program only if it has a mount.
    first(loader, &others)
        .or_else(|| first(loader, &documents).filter(Launcher::starts_workplace))
        .or_else(|| whole_program::launcher(loader, found))
        .or_else(|| first(loader, &documents))
}

fn first(loader: &mut Loader, paths: &[&str]) -> Option<Launcher> {
    paths
        .iter()
        .find_map(|path| launcher::follow(loader, path).filter(Launcher::starts_containers))
}

/// The programs that may start a container, those with the most mounts first. Unless an image is
/// waiting for a launcher, a program has to name an agent.
fn programs<'a>(loader: &mut Loader, found: &'a Found, is_unstarted: bool) -> Vec<&'a str> {
    let mut ranked = Vec::new();
    for path in found.programs.iter().take(limits::PROGRAMS) {
        let text = loader.skim(path, limits::FILE_BYTES);
        if engines::mentions_engine(&text)
            && (is_unstarted || agents::names_agent(&text) || text.contains("\".claude"))
        {
            let marks =
                ["\"-v\"", "'-v'", "--volume", "--mount"].map(|mark| text.matches(mark).count());
            let is_sidecar = paths::name(path).contains("proxy");
            ranked.push((
                (is_sidecar, Reverse(marks.iter().sum::<usize>())),
                path.as_str(),
            ));
        }
    }
    ranked.sort_by_key(|(mounts, _)| *mounts);
    ranked.into_iter().map(|(_, path)| path).collect()
}

/// The other files that may start a container, if some Dockerfile is an agent's. Documents come last.
/// With no Dockerfile, a file has to name an agent itself, and documents do not count.
fn last_resorts<'a>(loader: &mut Loader, found: &'a Found) -> Vec<&'a str> {
    let mut text_of = |path: &str| loader.skim(path, limits::SEARCHED_BYTES);
    let mut images = found
        .dockerfiles
        .iter()
        .chain(&found.templates)
        .take(limits::LAUNCHES);
    let has_image = !found.dockerfiles.is_empty() || !found.templates.is_empty();
    if has_image && !images.any(|path| agents::names_agent(&text_of(path))) {
        return Vec::new();
    }
    let mut ranked: Vec<_> = found
        .last_resorts
        .iter()
        .filter_map(|path| {
            let text = text_of(path);
            let mounts = [
                "-v ", "\"-v\"", "'-v'", "--volume", "--mount", "\"bind\"", "Binds",
            ]
            .map(|mark| text.matches(mark).count())
            .iter()
            .sum::<usize>();
            // A build helper has mounts too, but nobody gets a terminal in it.
            let is_attended = ["-it", "-ti", "tty", "Tty", "\"-i\"", "--interactive"]
                .iter()
                .any(|mark| text.contains(mark));
            let is_agents = has_image || !path.ends_with(".md") && agents::names_agent(&text);
            (mounts > 0 && is_attended && is_agents && engines::mentions_engine(&text)).then_some((
                path.ends_with(".md"),
                !is_named_like_launcher(paths::name(path)),
                Reverse(mounts),
                path.as_str(),
            ))
        })
        .collect();
    ranked.sort();
    ranked
        .into_iter()
        .map(|(.., path)| path)
        .take(limits::LAUNCHES)
        .collect()
}
