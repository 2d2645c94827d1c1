//! What features, and the metadata of official images, add to a dev container.

use std::collections::BTreeMap;

use super::metadata::{Substitutions, apply_metadata};
use super::mount;
use crate::catalog::features::{self, Effect, Publisher};
use crate::catalog::images::Reference;
use crate::loader::Loader;
use crate::model::{Container, Feature, Grant, Phase, Program, Scope, SudoRule, Via};
use crate::paths;
use crate::shell::interpreter::Context;
use crate::source::{Span, Text};
use crate::syntax::tree::Node;

pub fn apply(
    loader: &mut Loader,
    container: &mut Container,
    root: &Node,
    path: &str,
    variables: &Substitutions,
) {
    if let Some(base) = container.base.clone() {
        let image = Reference::parse(&base.value);
        container.remote_user = image.remote_user().map(|user| Text::new(user, base.span));
        imply(
            container,
            image.effects(),
            base.span,
            &Via::Image(image.repository.to_owned()),
        );
    }
    let lock =
        loader.read_json_if_present(&format!("{}-lock.json", path.trim_end_matches(".json")));
    for (id, options) in root.entries_of("features") {
        if options.as_str() == Some("false") {
            continue;
        }
        let locked = lock
            .as_ref()
            .is_some_and(|lock| lock.at(&["features", &id.value]).is_some());
        container.features.push(Feature {
            id: id.clone(),
            locked,
        });
        container
            .variables
            .extend(variables.variables(Some(options), Scope::FeatureOption));
        let name = features::short_name(&id.value);
        let via = Via::Feature(name.to_owned());
        match features::publisher(&id.value) {
            Publisher::Local => local(
                loader,
                container,
                &paths::join(paths::parent(path), &id.value),
                id.span,
                options,
                variables,
            ),
            Publisher::Official | Publisher::Legacy => {
                imply(container, features::effects(name), id.span, &via)
            }
            _ => {
                if name.starts_with("docker-") {
                    imply(container, features::effects(name), id.span, &via);
                }
                loader.gap(10, id.span, "what this feature installs, and the privileges that it asks for, are not in the project");
            }
        }
    }
}

fn imply(container: &mut Container, effects: &[Effect], span: Span, via: &Via) {
    for effect in effects {
        match effect {
            Effect::Privileged if container.privileged.is_some() => {
                container.also_privileged.push(Grant::new("", span, via))
            }
            Effect::Privileged => container.privileged = Some(Grant::new("", span, via)),
            Effect::DockerSocket => container.mounts.push(mount::docker_socket(span, via)),
            Effect::Ptrace => container.add_capability("SYS_PTRACE", span, via),
            Effect::NoSeccomp => container.add_security_option("seccomp=unconfined", span, via),
            Effect::Sudo => container.sudo = vec![SudoRule::for_everything(span, via.clone())],
        }
    }
}

/// A feature in the project: its metadata is merged, and its install script runs as root.
fn local(
    loader: &mut Loader,
    container: &mut Container,
    folder: &str,
    span: Span,
    options: &Node,
    variables: &Substitutions,
) {
    const STAGING: &str = "/tmp/dev-container-features";
    let mut environment = BTreeMap::new();
    if let Some(metadata) = loader.read_json(
        &paths::join(folder, "devcontainer-feature.json"),
        Some(span),
    ) {
        apply_metadata(
            loader,
            container,
            &metadata,
            variables,
            &Via::Feature(paths::name(folder).to_owned()),
        );
        let defaults = metadata
            .entries_of("options")
            .iter()
            .filter_map(|(name, option)| Some((name, option.get("default")?)));
        let chosen = options.entries().iter().map(|(name, value)| (name, value));
        environment.extend(defaults.chain(chosen).filter_map(|(name, value)| {
            Some((name.value.to_uppercase().replace('-', "_"), value.text()?))
        }));
        container.features.extend(
            metadata
                .entries_of("dependsOn")
                .iter()
                .map(|(id, _)| Feature {
                    id: id.clone(),
                    locked: false,
                }),
        );
        for (id, _) in metadata.entries_of("dependsOn") {
            let name = features::short_name(&id.value);
            imply(
                container,
                features::effects(name),
                id.span,
                &Via::Feature(name.to_owned()),
            );
        }
    }
    if loader
        .read(&paths::join(folder, "install.sh"), Some(span))
        .is_some()
    {
        let staged = paths::join(STAGING, paths::name(folder));
        container.machine.files.copy_folder(&staged, folder);
        let context = Context {
            phase: Phase::Feature,
            user: "root",
            folder: &staged,
            environment: &environment,
        };
        container.machine.run(
            loader,
            &Program::Exec(vec![Text::new("./install.sh", span)]),
            &context,
        );
    }
}
