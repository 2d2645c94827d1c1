//! Starts resolved containers on paper: entrypoint, hooks and dotfiles, in their real order.

use std::collections::BTreeMap;

use super::{firewall, sudo};
use crate::catalog::agents;
use crate::load::discover::Found;
use crate::load::mount;
use crate::loader::Loader;
use crate::model::{Container, Firewall, Hook, Machine, Mode, MountSource, Phase, Place, Program};
use crate::shell::interpreter::Context;
use crate::source::Span;
use crate::syntax::code::Code;
use crate::{limits, paths};

/// Where the project is taken to be when `initializeCommand` runs.
const HOST_FOLDER: &str = "/host/project";

pub fn start(loader: &mut Loader, group: &mut [Container], found: &Found) {
    for container in group.iter_mut() {
        mount::keep_last(&mut container.mounts);
        if let Some(extra) = container.mounts.get(limits::MOUNTS) {
            loader.broken(
                Place::Span(extra.span),
                format!(
                    "this mount is past the limit of {} for one container",
                    limits::MOUNTS
                ),
            );
            container.mounts.truncate(limits::MOUNTS);
        }
        run_on_host(loader, container);
        mount_all(container);
        container.machine.stand_ins = found.scripts_beside(container).cloned().collect();
        run_inside(loader, container);
        let inherited = container.sudo.pop();
        container.sudo = sudo::rules(container, inherited, loader);
        container.agent = container.agent.or_else(|| find_agent(container));
        container.firewall = firewall::analyse(loader, container);
        if container.is_dev() && container.user().is_none() {
            loader.gap(
                5,
                container
                    .base
                    .as_ref()
                    .map_or(container.span, |base| base.span),
                "the user comes from an image that is not known",
            );
        }
    }
    share_networks(group);
}

fn run_on_host(loader: &mut Loader, container: &mut Container) {
    let mut host = Machine::default();
    host.files
        .mount(HOST_FOLDER, Some(&container.workspace), None);
    let context = Context {
        phase: Phase::HOST,
        user: "user",
        folder: HOST_FOLDER,
        environment: &BTreeMap::new(),
    };
    for (_, program) in container
        .hooks
        .iter()
        .filter(|(hook, _)| *hook == Hook::Initialize)
    {
        host.run(loader, program, &context);
    }
    container
        .machine
        .trace
        .events
        .append(&mut host.trace.events);
}

fn mount_all(container: &mut Container) {
    // However the workspace gets there, by a mount, a clone or a copy, it holds the project.
    if container.is_dev() {
        let writable = container.can_write(&container.workspace);
        container.machine.files.mount(
            &container.workspace_folder,
            Some(&container.workspace),
            writable,
        );
    }
    for mount in &container.mounts {
        let source = match &mount.source {
            MountSource::Project(source) => Some(source.as_str()),
            _ if mount.target == container.workspace_folder => continue,
            _ => None,
        };
        container.machine.files.mount(
            &mount.target,
            source,
            (!mount.read_only).then_some(mount.span),
        );
    }
}

fn run_inside(loader: &mut Loader, container: &mut Container) {
    let startup = match (container.entrypoint.clone(), container.command.clone()) {
        (Some(Program::Exec(entrypoint)), Some(Program::Exec(command))) => {
            vec![Program::Exec([entrypoint, command].concat())]
        }
        (entrypoint, command) => entrypoint.into_iter().chain(command).collect(),
    };
    let user = container
        .container_user
        .as_ref()
        .map_or("root", |user| &user.value)
        .to_owned();
    let folder = paths::join("/", &container.working_folder);
    let context = Context {
        phase: Phase::Entrypoint,
        user: &user,
        folder: &folder,
        environment: &container.environment(false),
    };
    for program in &startup {
        container.machine.run(loader, program, &context);
    }

    let (user, environment) = (
        container.user_name().to_owned(),
        container.environment(true),
    );
    let context = |phase| Context {
        phase,
        user: &user,
        folder: &container.workspace_folder,
        environment: &environment,
    };
    for hook in Hook::ALL
        .into_iter()
        .filter(|hook| *hook != Hook::Initialize)
    {
        for (_, program) in container.hooks.iter().filter(|(its, _)| *its == hook) {
            container
                .machine
                .run(loader, program, &context(Phase::Hook(hook)));
        }
    }
    // A bare name is a script in the dotfiles repository, which the dotfiles rule speaks for.
    for command in container
        .dotfiles
        .iter()
        .filter_map(|dotfiles| dotfiles.install_command.as_ref())
        .filter(|command| command.value.contains(' '))
    {
        let program = Program::Shell(Code::decoded(command, &loader.sources));
        container
            .machine
            .run(loader, &program, &context(Phase::Dotfiles));
    }
}

fn find_agent(container: &Container) -> Option<Span> {
    let features = container.features.iter().map(|feature| &feature.id);
    let variables = container.variables.iter().map(|variable| &variable.name);
    let texts = features
        .chain(&container.images)
        .chain(variables)
        .map(|text| (text.value.as_str(), text.span));
    let mounts = container
        .mounts
        .iter()
        .map(|mount| (mount.target.as_str(), mount.span));
    let commands = container
        .machine
        .trace
        .invocations()
        .flat_map(|run| run.words().map(|word| (word, run.span)));
    texts
        .chain(commands)
        .chain(mounts)
        .find(|(text, _)| agents::names_agent(text))
        .map(|(_, span)| span)
}

/// Services joined by `network_mode: service:NAME` have one network stack, and one firewall.
fn share_networks(group: &mut [Container]) {
    let owner_of = |container: &Container| {
        container
            .network_mode
            .as_ref()
            .and_then(|mode| mode.value.strip_prefix("service:"))
            .map(str::to_owned)
    };
    let stack_of =
        |container: &Container| owner_of(container).unwrap_or_else(|| container.name.clone());
    let networks: BTreeMap<_, _> = group
        .iter()
        .map(|container| (container.name.clone(), container.networks.clone()))
        .collect();
    let filtered = group
        .iter()
        .filter(|container| matches!(container.firewall.mode, Mode::Strict | Mode::NotAnalysed));
    let filtered: BTreeMap<_, _> = filtered
        .map(|container| {
            (
                stack_of(container),
                (container.firewall.mode, container.name.clone()),
            )
        })
        .collect();
    for container in group {
        if let Some(networks) = owner_of(container).and_then(|owner| networks.get(&owner)) {
            container.networks.clone_from(networks);
        }
        if container.firewall.mode == Mode::None
            && let Some((mode, keeper)) = filtered.get(&stack_of(container))
        {
            container.firewall = Firewall {
                mode: *mode,
                kept_by: Some(keeper.clone()),
                ..Firewall::default()
            };
        }
    }
}
