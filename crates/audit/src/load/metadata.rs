//! What devcontainer.json and a feature's metadata have in common.

use super::{env_file, mount};
use crate::catalog::commands::names_firewall;
use crate::limits;
use crate::loader::Loader;
use crate::model::{Container, Grant, Hook, MountSource, Program, Scope, Variable, Via};
use crate::source::Text;
use crate::syntax::code::Code;
use crate::syntax::tree::Node;

/// The values of devcontainer.json's own variables.
pub struct Substitutions {
    pub folder_name: String,
    pub workspace_folder: String,
    /// The folder of the first Compose file, from which Compose finds a relative mount.
    pub compose_folder: Option<String>,
}

impl Substitutions {
    /// A string with variables filled in, and the host variables that it draws on.
    pub fn apply(&self, node: &Node) -> Option<(Text, Vec<String>)> {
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

    pub fn text(&self, node: &Node) -> Option<Text> {
        self.apply(node).map(|(text, _)| text)
    }

    pub fn get(&self, node: &Node, key: &str) -> Option<Text> {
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
        let grant = Grant::new("", key.span.to(value.span), via);
        let earlier = container.privileged.replace(grant);
        container.also_privileged.extend(earlier);
    }
    for capability in node.items_of("capAdd").iter().filter_map(Node::text) {
        container.add_capability(&capability.value, capability.span, via);
    }
    for option in node.items_of("securityOpt").iter().filter_map(Node::text) {
        container.add_security_option(&option.value, option.span, via);
    }
    for item in node.items_of("mounts") {
        let field = |key| variables.get(item, key).unwrap_or_default().value;
        let is_relative = !loader.sources.text(item.span).contains(mount::WORKSPACE);
        let folder = variables
            .compose_folder
            .as_ref()
            .filter(|_| is_relative)
            .unwrap_or(&container.workspace);
        let mut mount = match variables.text(item) {
            Some(written) => mount::parse_long(&written, folder),
            None => {
                let span = item.get("source").map_or(item.span, |source| source.span);
                mount::new(
                    mount::source(&field("source"), folder, span),
                    &field("target"),
                    false,
                    span,
                )
            }
        };
        if let MountSource::Volume { shared, .. } = &mut mount.source {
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
        let mut commands: Vec<_> = if value.is_map() {
            value.entries().iter().map(|(_, command)| command).collect()
        } else {
            vec![value]
        };
        // An object's commands run at once, so the firewall may be the last to finish.
        commands.sort_by_cached_key(|command| names_firewall(loader.sources.text(command.span)));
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
            let words = command.items().iter().filter(|_| hook != Hook::Initialize);
            container.variables.extend(
                words.flat_map(|word| env_file::secrets_among(word, variables.apply(word))),
            );
        }
    }
}
