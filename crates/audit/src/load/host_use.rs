//! What launchers do, on the host, with files that a container may be able to write.

use std::collections::HashMap;

use super::compose_call;
use super::engine_call::{self, Arguments};
use super::launcher::Launcher;
use crate::catalog::engines::Verb;
use crate::loader::Loader;
use crate::model::{
    Container, HOST_CHOSEN, HOST_HOME, HOST_PROJECT, HostUse, Invocation, Origin, Use,
};
use crate::source::{Text, UNKNOWN};
use crate::{limits, paths};

pub fn apply(loader: &mut Loader, launchers: &[Launcher], groups: &mut [Vec<Container>]) {
    // One script often builds the image that another starts.
    let builds: Vec<_> = launchers
        .iter()
        .flat_map(|launcher| built_in_home(loader, launcher))
        .take(limits::LAUNCHES)
        .collect();
    for container in groups
        .iter_mut()
        .flatten()
        .filter(|container| container.launch.is_some())
    {
        container.host_uses.extend(builds.iter().cloned());
    }
    for launcher in launchers {
        let calls_compose = launcher
            .by_default
            .trace
            .invocations()
            .any(compose_call::starts_services);
        let uses: Vec<_> = sourced(launcher, calls_compose)
            .chain(opened(launcher))
            .take(limits::LAUNCHES)
            .collect();
        for container in groups.iter_mut().flatten().filter(|_| !uses.is_empty()) {
            loader.spend(1);
            let is_its = match &container.launch {
                Some(launch) => launch.path == launcher.path,
                None => calls_compose && !container.is_image_only,
            };
            if is_its && !loader.exhausted() {
                container.host_uses.extend(uses.iter().cloned());
            }
        }
    }
}

/// A path as a mount's source is written.
fn as_mounted(path: &str) -> String {
    let in_home = paths::below(path, HOST_HOME).map(|inside| paths::join("~", inside));
    let in_project = || {
        [HOST_PROJECT, HOST_CHOSEN]
            .iter()
            .find_map(|top| paths::below(path, top))
    };
    in_home.unwrap_or_else(|| in_project().unwrap_or(path).to_owned())
}

fn built_in_home(loader: &Loader, launcher: &Launcher) -> Vec<HostUse> {
    let context = |(run, words): (&Invocation, _)| {
        let path = paths::join(
            &run.folder,
            &Arguments::anywhere(&loader.sources, words)
                .operands
                .pop()?
                .value,
        );
        paths::below(&path, HOST_HOME).map(|_| HostUse {
            path: Text::new(as_mounted(&path), run.span),
            kind: Use::Builds,
        })
    };
    engine_call::all(&launcher.by_default, Verb::Build)
        .filter_map(context)
        .collect()
}

/// The project's settings that a launcher runs as code. Compose is run at the top of the project.
fn sourced(launcher: &Launcher, calls_compose: bool) -> impl Iterator<Item = HostUse> {
    let tops = [Some(HOST_PROJECT), calls_compose.then_some(HOST_CHOSEN)];
    launcher
        .by_default
        .trace
        .opened()
        .filter_map(move |opened| {
            let path = tops
                .iter()
                .flatten()
                .find_map(|top| paths::below(&opened.path, top))?;
            let is_settings = ["env", "conf", "rc", "local"].iter().any(|word| {
                opened
                    .name()
                    .split(['.', '-', '_'])
                    .any(|part| part.starts_with(word) || part.ends_with(word))
            });
            (opened.executed && is_settings).then(|| HostUse {
                path: Text::new(path, opened.span),
                kind: Use::Runs,
            })
        })
}

/// The files whose lines a launcher opens with the desktop, or runs.
fn opened(launcher: &Launcher) -> impl Iterator<Item = HostUse> {
    let trace = &launcher.by_default.trace;
    let files: HashMap<_, _> = trace
        .opened()
        .map(|file| (file.name().replace(UNKNOWN, "..."), file))
        .collect();
    trace.invocations().filter_map(move |run| {
        let ([argument] | [_, argument]) = run.arguments.as_slice() else {
            return None;
        };
        let acts = match run.name.as_str() {
            "open" | "xdg-open" | "wslview" | "eval" => true,
            "sh" | "bash" => run.has("-c"),
            name => name.chars().eq([UNKNOWN]) && run.arguments.len() == 1,
        };
        let path = argument.origins.iter().find_map(|origin| match &**origin {
            Origin::Unreadable(path) if acts && argument.text.chars().eq([UNKNOWN]) => Some(path),
            _ => None,
        })?;
        let file = files.get(paths::name(path))?;
        let path = as_mounted(&file.path.replace(UNKNOWN, "${...}"));
        Some(HostUse {
            path: Text::new(path, run.span),
            kind: Use::Opens,
        })
    })
}
