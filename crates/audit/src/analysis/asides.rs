//! The containers beside an agent's sandbox that a default start of it leaves out.

use std::collections::HashSet;

use crate::catalog::agents;
use crate::load::discover::is_for_users;
use crate::model::{Aside, Container, Phase};
use crate::source::Sources;
use crate::syntax::interpolate::is_symbolic;
use crate::syntax::words::is_listed;
use crate::{limits, paths};

/// An overlay with such a word in its name is the usual start for some of the project's users.
const USUAL: &str = "linux mac macos darwin windows wsl podman rootless arm64 amd64 dev local \
    prod production override";

pub fn mark(containers: &mut [Container], sources: &Sources) {
    let asides: Vec<_> = containers.iter().map(|it| of(it, sources)).collect();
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
    for (container, aside) in containers.iter_mut().zip(asides) {
        container.aside = aside.filter(|aside| match aside {
            Aside::Test | Aside::Helper => !sandboxes.is_empty(),
            Aside::Profile(_) | Aside::Overlay(_) => groups.contains(&container.group),
        });
    }
}

fn of(container: &Container, sources: &Sources) -> Option<Aside> {
    let path = match container.is_image_only {
        true => container.configuration.first()?,
        false => sources.path(container.span),
    };
    let is_test = container.launch.is_none()
        && !container.is_inspected
        && !container.is_dev()
        && !is_for_users(paths::parent(path), paths::name(path));
    let overlay = container.overlay.clone().filter(|path| {
        let mut words = paths::name(path).split(['.', '-', '_']);
        !agents::runs_agent(paths::name(path)) && !words.any(|word| is_listed(word, USUAL))
    });
    let profile = container
        .profile
        .clone()
        .filter(|_| !container.is_workplace());
    (is_test.then_some(Aside::Test))
        .or(is_helper(container).then_some(Aside::Helper))
        .or(overlay.map(Aside::Overlay))
        .or(profile.map(Aside::Profile))
}

/// A fixed command in an agent's image, or in one that is not known, may well start the agent.
fn is_helper(container: &Container) -> bool {
    let runs = container.machine.trace.invocations();
    let mut words = runs
        .filter(|run| run.phase == Phase::Build)
        .flat_map(|run| run.words());
    let is_plain = |image: &str| !is_symbolic(image) && !agents::is_in_name(image);
    container.launch.is_some()
        && container.is_one_off()
        && container
            .base
            .as_ref()
            .is_some_and(|base| is_plain(&base.value))
        && !words.any(agents::names_agent)
}
