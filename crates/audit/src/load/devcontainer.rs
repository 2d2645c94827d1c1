//! devcontainer.json, laid over its image, Dockerfile or Compose service.

use super::build::{self, Build};
use super::{Loader, compose, features, keys, mount, port, run_args};
use crate::catalog::agents;
use crate::container::{Container, Dotfiles, Grant, MountSource, Port, Scope, Variable, Via};
use crate::shell::{Hook, Program};
use crate::source::Text;
use crate::syntax::code::Code;
use crate::syntax::tree::{Kind, Node};
use crate::{limits, paths};

/// The values of devcontainer.json's own variables.
pub struct Substitutions {
    folder_name: String,
    workspace_folder: String,
}

impl Substitutions {
    /// A string with variables filled in, and the host variables that it draws on.
    fn apply(&self, node: &Node) -> Option<(Text, Vec<String>)> {
        let (mut value, mut from_host) = (String::new(), Vec::new());
        let mut rest = node.as_str()?;
        while let Some((before, (variable, after))) = rest
            .split_once("${")
            .and_then(|(before, after)| Some((before, after.split_once('}')?)))
        {
            value.push_str(before);
            match variable.splitn(3, ':').collect::<Vec<_>>().as_slice() {
                _ if value.len() > limits::VALUE_BYTES => {}
                ["containerWorkspaceFolder"] => value.push_str(&self.workspace_folder),
                ["localWorkspaceFolderBasename" | "containerWorkspaceFolderBasename"] => {
                    value.push_str(&self.folder_name)
                }
                [
                    scope @ ("localEnv" | "env" | "containerEnv"),
                    name,
                    default @ ..,
                ] => {
                    from_host.extend((*scope != "containerEnv").then(|| (*name).to_owned()));
                    // A home folder is always set, so its default never applies.
                    match default.first().filter(|default| {
                        !default.is_empty() && !matches!(*name, "HOME" | "USERPROFILE")
                    }) {
                        Some(default) => value.push_str(default),
                        None => value.push_str(&format!("${{{name}}}")),
                    }
                }
                _ => value.push_str(&format!("${{{variable}}}")),
            }
            rest = after;
        }
        Some((Text::new(value + rest, node.span), from_host))
    }

    fn text(&self, node: &Node) -> Option<Text> {
        self.apply(node).map(|(text, _)| text)
    }

    fn get(&self, node: &Node, key: &str) -> Option<Text> {
        self.text(node.get(key)?)
    }

    pub fn variables(&self, node: Option<&Node>, scope: Scope) -> Vec<Variable> {
        let variable = |(name, value): &(Text, Node)| {
            self.apply(value).map(|(value, from_host)| Variable {
                name: name.clone(),
                value,
                from_host,
                scope,
            })
        };
        node.map_or(&[][..], Node::entries)
            .iter()
            .filter_map(variable)
            .collect()
    }
}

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
            .map(|file| (paths::join(folder, &file.value), Some(file.span)))
            .collect();
        group = compose::load(loader, &files, workspace);
        let service = variables
            .get(&root, "service")
            .unwrap_or(Text::new("", span));
        match group
            .iter()
            .position(|container| container.name == service.value)
        {
            Some(index) => container = group.remove(index),
            None => loader.gap(
                super::EVERY_STEP,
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
        let file = loader.read(&path, Some(dockerfile.span));
        build::apply(
            loader,
            container,
            Build {
                file,
                context,
                target: option("target"),
                arguments,
            },
        );
    } else if let Some(image) = variables.get(root, "image") {
        build::use_image(loader, container, image);
    } else {
        loader.gap(
            super::EVERY_STEP,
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

/// The keys that devcontainer.json and a feature's metadata have in common.
pub fn apply_metadata(
    loader: &mut Loader,
    container: &mut Container,
    node: &Node,
    variables: &Substitutions,
    via: &Via,
) {
    if let Some((key, value)) = node
        .entry("privileged")
        .filter(|(_, value)| value.is_true())
    {
        container.privileged = Some(Grant::new("", key.span.to(value.span), via));
    }
    for capability in node.items_of("capAdd").iter().filter_map(Node::text) {
        container.add_capability(&capability.value, capability.span, via);
    }
    for option in node.items_of("securityOpt").iter().filter_map(Node::text) {
        container.add_security_option(&option.value, option.span, via);
    }
    for item in node.items_of("mounts") {
        let field = |key| variables.get(item, key).unwrap_or_default().value;
        let mut mount = match variables.text(item) {
            Some(written) => mount::parse_long(&written, &container.workspace),
            None => {
                let span = item.get("source").map_or(item.span, |source| source.span);
                mount::new(
                    mount::source(&field("source"), &container.workspace, span),
                    &field("target"),
                    false,
                    span,
                )
            }
        };
        if let MountSource::Volume { shared } = &mut mount.source {
            // A variable in the name makes the volume this project's own.
            *shared = shared.filter(|span| !loader.sources.text(*span).contains("Basename}"));
        }
        mount.via = via.clone();
        container.mounts.push(mount);
    }
    container
        .variables
        .extend(variables.variables(node.get("containerEnv"), Scope::ContainerEnv));
    for hook in Hook::ALL {
        let Some(value) = node.get(hook.key()) else {
            continue;
        };
        let commands = if value.is_map() {
            value.entries().iter().map(|(_, command)| command).collect()
        } else {
            vec![value]
        };
        for command in commands {
            let on_host =
                |text: Text| Text::new(text.value.replace(mount::WORKSPACE, "."), text.span);
            let program = match variables.text(command).map(on_host) {
                Some(line) => Program::Shell(Code::decoded(&line, &loader.sources)),
                None => Program::Exec(
                    command
                        .items()
                        .iter()
                        .filter_map(|word| variables.text(word))
                        .map(on_host)
                        .collect(),
                ),
            };
            container.hooks.push((hook, program));
        }
    }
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
            .unattended_settings
            .extend(unattended.map(|(name, value)| name.span.to(value.span)));
    }
}
