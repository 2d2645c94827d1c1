//! Turns a Compose service's merged settings into a container.

mod declarations;
mod image;
mod mounts;
mod networks;
mod privileges;
mod programs;
mod variables;

use std::collections::BTreeSet;

use super::compose_model::{Model, Service};
use crate::loader::Loader;
use crate::model::{Container, Doubt};
use crate::syntax::tree::{Node, is_true};

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    let last = |key| {
        service
            .last(key)
            .and_then(|setting| model.text(&setting.node))
    };
    image::apply(loader, container, service, model);
    container.container_user = last("user").or(container.container_user.take());
    container.engine_name = last("container_name").map(|name| name.value);
    container.has_read_only_root = last("read_only").is_some_and(|flag| is_true(&flag.value));
    let files = service
        .settings
        .iter()
        .map(|setting| loader.sources.path(setting.key.span).to_owned());
    container
        .configuration
        .extend(files.collect::<BTreeSet<_>>());
    container.working_folder = last("working_dir")
        .map_or(std::mem::take(&mut container.working_folder), |folder| {
            folder.value
        });
    programs::apply(loader, container, service, model);
    doubt_unread(container, service);
    privileges::apply(loader, container, service, model);
    variables::apply(loader, container, service, model);
    mounts::apply(loader, container, service, model);
    networks::apply(loader, container, service, model);
}

/// A context or a synced path may be any folder, and a shared process shows its variables.
fn doubt_unread(container: &mut Container, service: &Service) {
    let contexts = service
        .items("build")
        .filter_map(|build| build.get("additional_contexts"));
    let watched = service
        .items("develop")
        .filter_map(|develop| develop.get("watch"))
        .flat_map(Node::items);
    let synced = watched.filter_map(|rule| rule.get("path")).filter(|path| {
        path.as_str()
            .is_some_and(|path| path.starts_with(['~', '/', '$']))
    });
    for node in contexts.chain(synced).chain(service.items("pid")) {
        container.doubt(
            Doubt::Credentials,
            node.span,
            "what this gives the container was not read",
        );
    }
}
