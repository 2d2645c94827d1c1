//! devcontainer.json, laid over its image, Dockerfile or Compose service.

use std::collections::HashSet;

use super::build::{self, Build};
use super::compose_model::Source;
use super::metadata::{Substitutions, apply_metadata};
use super::{compose, features, keys, mount, own_image, port, run_args};
use crate::catalog::{agents, secrets};
use crate::loader::Loader;
use crate::model::{
    Container, Dotfiles, Doubt, EVERY_STEP, MountSource, Port, Scope, Unattended, Via,
};
use crate::paths;
use crate::source::Text;
use crate::syntax::tree::{Kind, Node};
use crate::syntax::words::is_listed;

/// The folder that an editor opens to get this configuration.
fn workspace_of(path: &str) -> &str {
    let folder = paths::parent(path);
    let holder = [folder, paths::parent(folder)]
        .into_iter()
        .find(|folder| paths::name(folder).starts_with(".devcontainer"));
    holder.map_or(folder, paths::parent)
}

pub fn load(loader: &mut Loader, path: &str) -> Vec<Container> {
    let Some(root) = loader.read_json(path, None) else {
        return Vec::new();
    };
    keys::check_devcontainer(loader, &root);
    let (folder, workspace) = (paths::parent(path), workspace_of(path));
    let on_host = loader.sources.root().join(workspace);
    let folder_name = on_host
        .file_name()
        .map(|name| name.to_string_lossy().into_owned())
        .unwrap_or_default();
    let mut variables = Substitutions {
        workspace_folder: format!("/workspaces/{folder_name}"),
        folder_name,
        compose_folder: None,
    };
    if let Some(folder) = variables.get(&root, "workspaceFolder") {
        variables.workspace_folder = paths::join("/", &folder.value);
    }
    let anchor = ["dockerComposeFile", "image", "build", "dockerFile"]
        .iter()
        .find_map(|key| root.entry(key));
    let span = anchor.map_or(root.span.part(0..1), |(key, _)| key.span);

    let mut group = Vec::new();
    let mut container = Container {
        workspace: workspace.to_owned(),
        group: loader.next_group(),
        ..Container::default()
    };
    if let Some(files) = root.get("dockerComposeFile") {
        let files: Vec<_> = files
            .items()
            .iter()
            .filter_map(|file| variables.text(file))
            .map(|file| Source::named(&paths::join(folder, &file.value), file.span))
            .collect();
        variables.compose_folder = files
            .first()
            .map(|file| paths::parent(&file.path).to_owned());
        group = compose::load(loader, &files, workspace, Default::default());
        let started = root.items_of("runServices").iter().filter_map(Node::as_str);
        let started: HashSet<_> = started.collect();
        for service in &mut group {
            service
                .profile
                .take_if(|_| started.contains(service.name.as_str()));
        }
        let service = variables
            .get(&root, "service")
            .unwrap_or(Text::new("", span));
        match group
            .iter()
            .position(|container| container.name == service.value)
        {
            Some(index) => container = group.remove(index),
            None => loader.gap(
                EVERY_STEP,
                service.span,
                "the dev container's service was not found in its Compose files",
            ),
        }
    } else {
        container.name = root
            .get("name")
            .and_then(Node::as_str)
            .unwrap_or(path)
            .to_owned();
        container.span = span;
        single(loader, &mut container, &root, folder, &variables);
    }
    if container.name.is_empty() {
        (container.name, container.span) = (path.to_owned(), span);
    }
    container.devcontainer = Some(path.to_owned());
    container.configuration.insert(0, path.to_owned());
    container
        .workspace_folder
        .clone_from(&variables.workspace_folder);
    if root
        .get("overrideCommand")
        .map_or(root.get("dockerComposeFile").is_none(), Node::is_true)
    {
        (container.entrypoint, container.command) = (None, None);
    }
    features::apply(loader, &mut container, &root, path, &variables);
    apply_metadata(loader, &mut container, &root, &variables, &Via::Project);
    container
        .variables
        .extend(variables.variables(root.get("remoteEnv"), Scope::RemoteEnv));
    // The editor's terminals get these too.
    let terminal = root.at(&[
        "customizations",
        "vscode",
        "settings",
        "terminal.integrated.env.linux",
    ]);
    let in_terminal = variables.variables(terminal, Scope::RemoteEnv).into_iter();
    container.variables.extend(in_terminal.filter(|variable| {
        variable
            .from_host
            .iter()
            .any(|name| secrets::names_secret(name))
    }));
    container.container_user = variables
        .get(&root, "containerUser")
        .or(container.container_user.take());
    container.remote_user = variables
        .get(&root, "remoteUser")
        .or(container.remote_user.take());
    container.codespaces_secrets = root
        .entries_of("secrets")
        .iter()
        .map(|(name, _)| name.clone())
        .collect();
    editor(loader, &mut container, &root);
    container.group = group
        .first()
        .map_or(container.group, |service| service.group);
    group.insert(0, container);
    group
}

/// Whether `build.options` has more than where and how the image is built.
fn may_change_image(options: &Node) -> bool {
    const SWITCHES: &str = "--pull --no-cache --quiet -q --rm --force-rm --load";
    const VALUED: &str = "--platform --progress --tag -t --cache-from --cache-to --network \
        --add-host --shm-size --memory --ulimit";
    let items = options.items().iter().filter_map(Node::as_str);
    let mut words = items.flat_map(str::split_whitespace);
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or(word);
        if is_listed(word, VALUED) {
            words.next();
        } else if !is_listed(name, VALUED) && !is_listed(name, SWITCHES) {
            return true;
        }
    }
    false
}

/// A container from an image or a Dockerfile.
fn single(
    loader: &mut Loader,
    container: &mut Container,
    root: &Node,
    folder: &str,
    variables: &Substitutions,
) {
    let option = |key: &str| {
        root.at(&["build", key])
            .and_then(|node| variables.text(node))
    };
    if let Some(dockerfile) = option("dockerfile").or(variables.get(root, "dockerFile")) {
        let resolve = |path: &str| match path.strip_prefix(mount::WORKSPACE) {
            Some(rest) => paths::join(&container.workspace, rest.trim_start_matches('/')),
            None => paths::join(folder, path),
        };
        let path = resolve(&dockerfile.value);
        let context = option("context")
            .or(variables.get(root, "context"))
            .map_or(paths::parent(&path).to_owned(), |context| {
                resolve(&context.value)
            });
        let arguments = variables.variables(root.at(&["build", "args"]), Scope::BuildArgument);
        if let Some(options) = root
            .at(&["build", "options"])
            .filter(|options| may_change_image(options))
        {
            container.doubt(
                Doubt::Privileges,
                options.span,
                "these options of the build were not followed",
            );
        }
        let file = loader.read(&path, Some(dockerfile.span));
        build::apply(
            loader,
            container,
            Build {
                file,
                context,
                target: option("target"),
                arguments,
                ..Build::default()
            },
        );
    } else if let Some(image) = variables.get(root, "image") {
        let file = loader.sources.path(image.span).to_owned();
        own_image::apply(loader, container, image, &file);
    } else {
        loader.gap(
            EVERY_STEP,
            container.span,
            "this configuration names no image, Dockerfile or Compose file",
        );
    }
    match variables.get(root, "workspaceMount") {
        Some(written) if written.value.is_empty() => {}
        Some(written) => container
            .mounts
            .push(mount::parse_long(&written, &container.workspace)),
        None => {
            let target = format!("/workspaces/{}", variables.folder_name);
            container.mounts.push(mount::new(
                MountSource::Project(container.workspace.clone()),
                &target,
                false,
                container.span,
            ));
        }
    }
    for node in root.items_of("appPort") {
        match &node.kind {
            // The tools bind a number to loopback, and hand a string to Docker as it is.
            Kind::Scalar {
                value,
                quoted: false,
            } => container.ports.push(Port {
                target: value.clone(),
                public: false,
                span: node.span,
                to_loopback: None,
            }),
            _ => container.ports.extend(
                variables
                    .text(node)
                    .map(|written| port::parse(loader, &written)),
            ),
        }
    }
    let arguments: Vec<_> = root
        .items_of("runArgs")
        .iter()
        .filter_map(|node| variables.apply(node))
        .collect();
    run_args::apply(loader, container, &arguments);
}

/// Extensions and settings, in devcontainer.json and in the workspace's own settings file.
fn editor(loader: &mut Loader, container: &mut Container, root: &Node) {
    let sections = [root.at(&["customizations", "vscode"]), Some(root)];
    let mut extensions = sections
        .iter()
        .flatten()
        .flat_map(|section| section.items_of("extensions"));
    container.agent = extensions
        .find(|id| id.as_str().is_some_and(agents::names_agent))
        .map(|id| id.span)
        .or(container.agent);

    let text = |node: &Node, key: &str| {
        node.get(key)
            .and_then(Node::text)
            .filter(|text| !text.value.is_empty())
    };
    container.dotfiles.push(Dotfiles {
        repository: text(root, "dotfilesRepository"),
        install_command: text(root, "dotfilesInstallCommand"),
        effective: false,
    });
    let own_file =
        loader.read_json_if_present(&paths::join(&container.workspace, ".vscode/settings.json"));
    for settings in sections
        .iter()
        .flatten()
        .filter_map(|section| section.get("settings"))
        .chain(&own_file)
    {
        let setting = |name: &str| {
            text(settings, &format!("dotfiles.{name}"))
                .or_else(|| text(settings, &format!("remote.containers.dotfiles.{name}")))
        };
        container.dotfiles.push(Dotfiles {
            repository: setting("repository"),
            install_command: setting("installCommand"),
            effective: true,
        });
        let unattended = settings.entries().iter().filter(|(name, value)| {
            agents::is_unattended_setting(&name.value, value.as_str().unwrap_or(""))
        });
        container
            .unattended
            .extend(unattended.map(|(name, value)| Unattended {
                span: name.span.to(value.span),
                is_grant: false,
            }));
    }
}
