//! A Compose service's variables, and the host's secrets that reach it as text.

use std::collections::{BTreeMap, BTreeSet};

use super::declarations::source_name;
use crate::load::compose_model::{Model, Service};
use crate::load::env_file;
use crate::loader::Loader;
use crate::model::{Container, Scope, Variable};
use crate::paths;
use crate::source::Text;
use crate::syntax::tree::Node;

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    environment(loader, container, service, model);
    secrets(container, service, model);
}

/// Secrets in a service's `secrets` and `configs`, and in the words of its commands.
fn secrets(container: &mut Container, service: &Service, model: &Model) {
    let secrets_in = |node: &Node| env_file::secrets_among(node, model.interpolate(node));
    for (key, declarations) in [("secrets", &model.secrets), ("configs", &model.configs)] {
        let names: BTreeSet<_> = service.items(key).filter_map(source_name).collect();
        for node in names
            .iter()
            .filter_map(|name| model.declared(declarations, name))
        {
            let variable = node.get("environment").and_then(|name| model.text(name));
            container.variables.extend(variable.map(env_file::secret));
            container
                .variables
                .extend(node.get("content").into_iter().flat_map(secrets_in));
        }
    }
    let hooks = service.items("post_start").chain(service.items("pre_stop"));
    let check = service
        .items("healthcheck")
        .filter_map(|check| check.get("test"))
        .last();
    let hooks = hooks
        .filter_map(|hook| hook.get("command"))
        .chain(check)
        .flat_map(Node::items);
    let words = service
        .items("command")
        .chain(service.items("entrypoint"))
        .chain(hooks);
    container.variables.extend(words.flat_map(secrets_in));
}

type Interpolated = (Text, Vec<String>);

/// A mapping, or a list of `name=value`.
pub fn pairs(node: &Node, model: &Model) -> Vec<(Text, Option<Interpolated>)> {
    let located = |node: &Node, (mut value, from_host): Interpolated| {
        value.span = model
            .definition(node.as_str().unwrap_or(""), &value.value)
            .unwrap_or(value.span);
        (value, from_host)
    };
    if node.is_map() {
        let kept = node
            .entries()
            .iter()
            .filter(|(_, value)| !value.replaces || value.as_str().is_some());
        return kept
            .map(|(name, value)| {
                (
                    name.clone(),
                    model.interpolate(value).map(|text| located(value, text)),
                )
            })
            .collect();
    }
    let split = |item: &Node| {
        let (whole, from_host) = model.interpolate(item)?;
        Some(match whole.value.split_once('=') {
            Some((name, value)) => (
                Text::new(name, whole.span),
                Some(located(item, (Text::new(value, whole.span), from_host))),
            ),
            None => (whole, None),
        })
    };
    node.items().iter().filter_map(split).collect()
}

pub fn variables(node: &Node, scope: Scope, model: &Model) -> Vec<Variable> {
    let variable = |(name, value)| match value {
        Some((value, from_host)) => Variable {
            name,
            value,
            from_host,
            scope,
        },
        None => env_file::passed_through(name, scope),
    };
    pairs(node, model).into_iter().map(variable).collect()
}

fn environment(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    for setting in service.all("env_file") {
        for item in setting.node.items() {
            let Some(name) = model.text(item.get("path").unwrap_or(item)) else {
                continue;
            };
            let path = paths::join(&setting.folder, &name.value);
            container.env_files.push(Text::new(&path, name.span));
            if item.get("required").is_none_or(Node::is_true) || loader.sources.exists(&path) {
                container
                    .variables
                    .extend(env_file::variables(loader, &path, Some(name.span)));
            }
        }
    }
    let mut merged = BTreeMap::new();
    for setting in service.all("environment") {
        for (name, _) in setting
            .node
            .entries()
            .iter()
            .filter(|(_, value)| value.replaces)
        {
            merged.remove(&name.value);
        }
        merged.extend(
            variables(&setting.node, Scope::Service, model)
                .into_iter()
                .map(|variable| (variable.name.value.clone(), variable)),
        );
    }
    container.variables.extend(merged.into_values());
}
