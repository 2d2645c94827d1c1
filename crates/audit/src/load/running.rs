//! A running container: the engine's settings, over what the files say of its image and hooks.

use std::path::Path;

use super::inspect::Description;
use super::{build, differences, mount, run_args};
use crate::loader::Loader;
use crate::model::{Container, MountSource, Program, Scope};
use crate::paths;
use crate::source::{Text, printable, range_in};

/// The running container, with the services that its files start beside it.
pub fn load(
    loader: &mut Loader,
    description: &Description,
    mut groups: Vec<Vec<Container>>,
) -> Vec<Container> {
    let mut running = described(loader, description);
    let fit = |container: &Container| fit(loader, description, container);
    let places = groups.iter().enumerate().flat_map(|(group, members)| {
        members
            .iter()
            .enumerate()
            .map(move |(index, member)| (group, index, member))
    });
    let best = places
        .rev()
        .map(|(group, index, member)| (fit(member), group, index))
        .max_by_key(|(fit, ..)| *fit);
    let is_only = groups.iter().map(Vec::len).sum::<usize>() == 1;
    let Some((fit, group, index)) = best.filter(|(fit, ..)| *fit > 0 || is_only) else {
        return unread(
            loader,
            running,
            "no file here describes this container, so its image and hooks were not read",
        );
    };
    let mut group = groups.swap_remove(group);
    let files = group.remove(index);
    if !files.is_image_only {
        running.differences = differences::between(&files, &running);
    }
    if fit == 0 {
        return unread(
            loader,
            running,
            "this container was compared with the only one in the files, but its image was not read",
        );
    }
    let of_image = files
        .variables
        .into_iter()
        .filter(|variable| matches!(variable.scope, Scope::BuildArgument | Scope::RemoteEnv));
    running.variables.extend(of_image);
    // An editor replaces a dev container's entrypoint with one of its own, which runs the image's.
    if files.devcontainer.is_some() {
        (running.entrypoint, running.command) = (files.entrypoint, files.command);
    }
    // The engine prefixes the networks that the files name, and gives the id of a shared stack.
    for network in &mut running.networks {
        let own = files.networks.iter().find(|own| {
            network.name.value == own.name.value
                || network
                    .name
                    .value
                    .ends_with(&format!("_{}", own.name.value))
        });
        if let Some(own) = own {
            (network.name.value, network.shared) = (own.name.value.clone(), own.shared);
        }
    }
    if let (Some(mode), Some(own)) = (&mut running.network_mode, files.network_mode)
        && mode.value.contains(':')
        && own.value.contains(':')
    {
        mode.value = own.value;
    }
    let whole = Container {
        name: files.name,
        devcontainer: files.devcontainer,
        configuration: files.configuration,
        gaps: files.gaps,
        workspace: files.workspace,
        workspace_folder: files.workspace_folder,
        agent: files.agent,
        base: files.base,
        images: files.images,
        features: files.features,
        remote_user: files.remote_user,
        hooks: files.hooks,
        execs: files.execs,
        group: files.group,
        unattended: files.unattended,
        machine: files.machine,
        sudo: files.sudo,
        ..running
    };
    group.retain(|other| other.launch.is_none() || !other.networks.is_empty());
    group.insert(0, whole);
    group
}

fn unread(loader: &mut Loader, mut running: Container, reason: &str) -> Vec<Container> {
    loader.gap(8, running.span, reason);
    if running.net_admin().is_some() {
        loader.gap(
            2,
            running.span,
            "the rules that it may have set for itself were not read",
        );
    }
    running.gaps.extend(loader.take_recent());
    vec![running]
}

/// How well a container from the files fits the running one. 0 is not at all.
fn fit(loader: &Loader, description: &Description, container: &Container) -> u8 {
    let is_own = |label: &str, own: &String| {
        description.label(label).is_some_and(|paths| {
            paths
                .split(',')
                .any(|path| Path::new(path) == loader.sources.root().join(own))
        })
    };
    let in_compose = container
        .configuration
        .iter()
        .any(|own| is_own("com.docker.compose.project.config_files", own));
    let built = build::recipe(loader, description.image())
        .is_some_and(|recipe| container.configuration.contains(&recipe.dockerfile.value));
    let is_pulled = container.configuration.len() < 3
        && container.base.as_ref().is_some_and(|base| {
            build::image_key(&base.value) == build::image_key(description.image())
        });
    match () {
        () if container
            .devcontainer
            .iter()
            .any(|own| is_own("devcontainer.config_file", own)) =>
        {
            4
        }
        () if in_compose
            && description.label("com.docker.compose.service") == Some(&container.name) =>
        {
            3
        }
        () if container.engine_name.as_deref() == Some(description.name()) => 2,
        () => u8::from(built || is_pulled && container.machine.trace.events.is_empty()),
    }
}

fn described(loader: &mut Loader, description: &Description) -> Container {
    let file = loader.sources.add(
        &format!(
            "docker inspect {}",
            printable(description.name()).replace('/', "_")
        ),
        description.options().as_bytes(),
    );
    let mut container = Container {
        name: description.name().to_owned(),
        span: file.span.part(0..0),
        is_inspected: true,
        ..Container::default()
    };
    let mut options = Vec::new();
    for (line, span) in file.lines() {
        let Some((name, value)) = line.split_once(' ') else {
            continue;
        };
        let value = Text::new(value, span.part(range_in(line, value)));
        if name == "image" {
            container.span = value.span;
            container.base = Some(value);
        } else {
            options.extend([(
                Text::new(format!("{name}={}", value.value), span),
                Vec::new(),
            )]);
        }
    }
    run_args::apply(loader, &mut container, &options);
    let program = |pointer| {
        let words: Vec<_> = description
            .words(pointer)
            .map(|word| Text::new(word, container.span))
            .collect();
        (!words.is_empty()).then_some(Program::Exec(words))
    };
    (container.entrypoint, container.command) =
        (program("/Config/Entrypoint"), program("/Config/Cmd"));
    for network in &mut container.networks {
        let internal = description.networks.get(&network.name.value);
        (network.internal, network.shared) = (internal == Some(&true), None);
        if internal.is_none() && !run_args::is_own_network(&network.name.value) {
            loader.gap(
                2,
                network.name.span,
                "the engine did not describe this network",
            );
        }
    }
    let root = loader.sources.root().to_string_lossy().into_owned();
    for mount in &mut container.mounts {
        let source = mount::split_short(
            loader
                .sources
                .text(mount.span)
                .trim_start_matches("--volume "),
        )
        .0;
        let is_project = paths::below(source, &root).filter(|_| !matches!(mount::source(&root, "", mount.span), MountSource::Host(path) if path == "~" || path == "/"));
        if let Some(inside) = is_project {
            mount.source = MountSource::Project(inside.to_owned());
        }
    }

    container.gaps = loader.take_recent();
    container
}
