//! A Compose service's volumes, and the files of its secrets and configs.

use std::collections::BTreeMap;

use super::declarations::{shared, source_name};
use crate::load::compose_model::{Model, Service};
use crate::load::mount;
use crate::loader::Loader;
use crate::model::{Container, Content, Mount, MountSource, Value, Via};
use crate::paths;
use crate::source::Text;
use crate::syntax::tree::Node;

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    for setting in service.all("volumes") {
        container.mounts.extend(
            setting
                .node
                .items()
                .iter()
                .map(|item| volume(item, &setting.folder, model)),
        );
    }
    if let Some(setting) = service
        .last("use_api_socket")
        .filter(|setting| setting.node.is_true())
    {
        container
            .mounts
            .push(mount::docker_socket(setting.key.span, &Via::Project));
    }
    for setting in service.all("secrets") {
        container.mounts.extend(
            setting
                .node
                .items()
                .iter()
                .filter_map(|item| secret(item, &setting.folder, model)),
        );
    }
    // The last config for a place is the one that counts.
    let mut configs = BTreeMap::new();
    for setting in service.all("configs") {
        for item in setting.node.items() {
            if let Some(name) = source_name(item) {
                let target = item.get("target").and_then(Node::as_str).unwrap_or(name);
                configs.insert(target, (name, &setting.folder));
            }
        }
    }
    for (target, (name, folder)) in configs {
        config(container, name, target, folder, model);
    }
    if let Some(setting) = service.last("volumes_from") {
        loader.gap(
            6,
            setting.key.span,
            "the mounts of another container are not followed",
        );
    }
}

fn volume(item: &Node, folder: &str, model: &Model) -> Mount {
    let field = |key| item.get(key).and_then(|node| model.text(node));
    let (source, target, read_only) = match model.text(item) {
        Some(short) => {
            let (source, target, read_only) = mount::split_short(&short.value);
            (Text::new(source, short.span), target.to_owned(), read_only)
        }
        None => (
            field("source").unwrap_or(Text::new("", item.span)),
            field("target").unwrap_or_default().value,
            item.get("read_only").is_some_and(Node::is_true),
        ),
    };
    let declared = model.declared(&model.volumes, &source.value);
    // The local driver turns a named volume into a bind mount.
    let device = declared
        .and_then(|volume| model.text(volume.at(&["driver_opts", "device"])?))
        .filter(|device| !device.value.starts_with(':') && device.value != "tmpfs");
    let source = device.unwrap_or(source);
    let kind = match mount::source(&source.value, folder, source.span) {
        MountSource::Volume { .. } if field("type").is_some_and(|kind| kind.value == "bind") => {
            MountSource::Project(paths::join(folder, &source.value))
        }
        MountSource::Volume { name, .. } => MountSource::Volume {
            name: declared
                .and_then(|volume| model.text(volume.get("name")?))
                .map_or(name, |name| name.value),
            shared: shared(declared),
        },
        path => path,
    };
    mount::new(kind, &target, read_only, source.span)
}

/// A secret from a file is a read-only bind mount of it.
fn secret(item: &Node, folder: &str, model: &Model) -> Option<Mount> {
    let name = source_name(item)?;
    let file = model.text(model.declared(&model.secrets, name)?.get("file")?)?;
    Some(mount::new(
        mount::source(&file.value, folder, file.span),
        &format!("/run/secrets/{name}"),
        true,
        file.span,
    ))
}

/// A config is a file of the project, or text in the Compose file itself.
fn config(
    container: &mut Container,
    name: &str,
    target: &str,
    folder: &str,
    model: &Model,
) -> Option<()> {
    let declared = model.declared(&model.configs, name)?;
    match declared
        .get("content")
        .and_then(|content| model.text(content))
    {
        Some(text) => container.machine.files.put(
            &paths::join("/", target),
            Content::Written(vec![Value::known(text.value, text.span)]),
        ),
        None => {
            let file = model.text(declared.get("file")?)?;
            container.mounts.push(mount::new(
                mount::source(&file.value, folder, file.span),
                target,
                true,
                file.span,
            ));
        }
    }
    Some(())
}
