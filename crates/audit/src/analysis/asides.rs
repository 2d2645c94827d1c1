//! The containers beside an agent's sandbox that a default start of it leaves out.

use std::collections::HashSet;

use crate::catalog::{agents, host_paths};
use crate::load::discover::{LauncherKind, is_for_users, launcher_kind};
use crate::model::{Aside, Container, Mount, MountSource, Phase};
use crate::syntax::interpolate::is_symbolic;
use crate::syntax::words::is_listed;
use crate::{limits, paths};

/// An overlay with such a word in its name is the usual start for some of the project's users.
const USUAL: &str = "linux mac macos darwin windows wsl podman rootless arm64 amd64 dev local \
    prod production override agent sandbox";

const INSTALLERS: &str = "npx bunx uvx npm pnpm yarn bun pip pipx uv curl wget";

pub fn mark(containers: &mut [Container]) {
    let asides: Vec<_> = containers.iter().map(of).collect();
    let sandboxes: Vec<_> = containers
        .iter()
        .zip(&asides)
        .filter(|(it, aside)| aside.is_none() && it.agent.is_some() && it.is_workplace())
        .map(|(it, _)| it.span)
        .take(limits::MOUNTS)
        .collect();
    // An overlay or a profile is only an extra if its own project has the sandbox without it.
    let groups: HashSet<_> = containers
        .iter()
        .filter(|it| sandboxes.contains(&it.span))
        .map(|it| it.group)
        .collect();
    // Whoever starts a sandbox by its profile gets that profile's sidecars too.
    let by_profile: HashSet<_> = containers
        .iter()
        .filter(|it| it.is_workplace() && it.profile.is_some())
        .map(|it| it.group)
        .collect();
    for (container, aside) in containers.iter_mut().zip(asides) {
        container.aside = aside.filter(|aside| match aside {
            Aside::Test | Aside::Helper => !sandboxes.is_empty(),
            Aside::Profile(_) if by_profile.contains(&container.group) => false,
            Aside::Profile(_) | Aside::Overlay(_) => groups.contains(&container.group),
        });
    }
}

fn of(container: &Container) -> Option<Aside> {
    let overlay = container.lone_file.clone().filter(|path| {
        let mut words = paths::name(path).split(['.', '-', '_']);
        container.is_overlaid
            && !agents::runs_agent(paths::name(path))
            && !words.any(|word| is_listed(word, USUAL))
    });
    let profile = container
        .profile
        .clone()
        .filter(|_| !container.is_workplace());
    (is_test(container).then_some(Aside::Test))
        .or(is_helper(container).then_some(Aside::Helper))
        .or(overlay.map(Aside::Overlay))
        .or(profile.map(Aside::Profile))
}

/// An agent works in a pipeline or in `github-bot/` too, so only a folder of tests sets it aside.
fn is_test(container: &Container) -> bool {
    let path = match container.is_image_only {
        true => container.configuration.first(),
        false => container.lone_file.as_ref(),
    };
    path.is_some_and(|path| match container.agent {
        Some(_) => path
            .split('/')
            .any(|folder| is_listed(folder, "test tests e2e fixtures")),
        None => !is_for_users(paths::parent(path), paths::name(path)),
    })
}

/// A fixed command in an agent's image, or in one that is not known, may well start the agent.
fn is_helper(container: &Container) -> bool {
    let Some(launch) = &container.launch else {
        return false;
    };
    let runs = container.machine.trace.invocations();
    let mut words = runs
        .filter(|run| run.phase == Phase::Build || is_listed(&run.name, INSTALLERS))
        .flat_map(|run| run.words());
    let is_plain = |image: &str| !is_symbolic(image) && !agents::is_in_name(image);
    // A task such as a scan is run apart from the sandbox, and a script's helper with every start.
    let is_task = matches!(
        launcher_kind(paths::name(&launch.path)),
        Some(LauncherKind::Make | LauncherKind::Just)
    );
    container.is_one_off()
        && container
            .base
            .as_ref()
            .is_some_and(|base| is_plain(&base.value))
        && !words.any(agents::names_agent)
        && container.ports.is_empty()
        && (is_task || !controls_host(container) && !container.mounts.iter().any(is_workspace))
}

/// A helper may run what the agent left there.
fn is_workspace(mount: &Mount) -> bool {
    match &mount.source {
        MountSource::Project(path) => path.is_empty(),
        source => matches!(source, MountSource::Chosen),
    }
}

fn controls_host(container: &Container) -> bool {
    let mut paths = container.mounts.iter().filter_map(Mount::host_path);
    container.privileged.is_some()
        || paths.any(|path| path == "/" || host_paths::is_engine_socket(path))
}
