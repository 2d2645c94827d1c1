//! The containers of a Compose project.

use std::collections::BTreeMap;

use super::compose_model::{DEFAULT_NAMES, Model, Source, documents};
use super::{compose_service, env_file};
use crate::catalog::secrets;
use crate::loader::Loader;
use crate::model::{Container, EVERY_STEP, Gap, Place};
use crate::source::Text;
use crate::syntax::tree::Node;
use crate::{limits, paths};

/// `given` are the variables that a launcher sets, which win over those in `.env`.
pub fn load(
    loader: &mut Loader,
    files: &[Source],
    workspace: &str,
    given: BTreeMap<String, Text>,
) -> Vec<Container> {
    let folder = files.first().map_or("", |file| paths::parent(&file.path));
    let mut model = Model::default();
    let dotenv = paths::join(folder, ".env");
    if loader.sources.exists(&dotenv) {
        // A blank for the user's key is as good as the key.
        let is_blank = |name: &str, value: &str| {
            secrets::names_key(name) && (value.is_empty() || secrets::is_placeholder(value))
        };
        model.variables = env_file::variables(loader, &dotenv, None)
            .into_iter()
            .map(|variable| (variable.name.value, variable.value))
            .filter(|(name, value)| !is_blank(name, &value.value))
            .collect();
    }
    model.variables.extend(given);
    for file in files {
        model.add_file(loader, file, folder, &mut Vec::new());
    }
    model.settle(loader);
    let (group, shared_gaps) = (loader.next_group(), loader.take_recent());
    let mut containers = Vec::new();
    for service in model
        .services
        .values()
        .filter(|service| !service.settings.is_empty())
    {
        loader.spend(limits::SERVICE_STEPS);
        if loader.exhausted() {
            break;
        }
        let mut container = Container {
            name: service.name.value.clone(),
            span: service.name.span,
            workspace: workspace.to_owned(),
            group,
            ..Container::default()
        };
        compose_service::apply(loader, &mut container, service, &model);
        if !model.variables.contains_key("COMPOSE_PROFILES") {
            let names = service
                .items("profiles")
                .filter_map(|name| model.text(name));
            // An empty name is the profile that is always on, and sorts first.
            let first = names.map(|name| name.value).min();
            container.profile = first.filter(|name| !name.is_empty());
        }
        loader.spend(container.variables.len() * limits::VARIABLE_STEPS);
        model.settle(loader);
        // A service that was read only in part would get wrong answers.
        if loader.exhausted() {
            break;
        }
        if let Some(named) = model
            .variables
            .get("COMPOSE_FILE")
            .filter(|_| files.len() == 1)
            .filter(|named| named.value.contains(':'))
        {
            loader.gap(
                EVERY_STEP,
                named.span,
                "the files that this names were not laid over each other",
            );
        }
        container.gaps = [shared_gaps.clone(), loader.take_recent()].concat();
        container
            .configuration
            .extend(loader.sources.exists(&dotenv).then(|| dotenv.clone()));
        containers.push(container);
    }
    containers
}

/// A file with a default name, and then its override file if there is one.
pub fn with_override(loader: &Loader, file: Source) -> Vec<Source> {
    let stem = file.path.trim_end_matches(".yaml").trim_end_matches(".yml");
    let over = ["yaml", "yml"]
        .iter()
        .map(|ending| format!("{stem}.override.{ending}"))
        .find(|path| loader.sources.exists(path));
    [file]
        .into_iter()
        .chain(over.map(|path| Source::at(&path)))
        .collect()
}

/// A file that nothing names. It is read with its override file, or over the default file beside it
/// if it has services that cannot start alone.
pub fn load_alone(loader: &mut Loader, path: &str) -> Vec<Container> {
    let folder = paths::parent(path);
    let is_default = DEFAULT_NAMES.contains(&paths::name(path));
    let mut defaults = DEFAULT_NAMES.iter().map(|name| paths::join(folder, name));
    let base = defaults.find(|base| !is_default && loader.sources.exists(base));
    let is_partial = |(_, service): &(Text, Node)| {
        ["image", "build", "extends"]
            .iter()
            .all(|key| service.get(key).is_none())
    };
    let is_overlay = base.is_some()
        && documents(loader, &Source::at(path))
            .iter()
            .any(|root| root.entries_of("services").iter().any(is_partial));
    let files = match &base {
        Some(base) if is_overlay => vec![Source::at(base), Source::at(path)],
        _ if is_default => with_override(loader, Source::at(path)),
        _ => vec![Source::at(path)],
    };
    let mut containers = load(loader, &files, folder, BTreeMap::new());
    for container in &mut containers {
        (container.lone_file, container.is_overlaid) = (Some(path.to_owned()), is_overlay);
        if is_overlay || base.is_none() {
            continue;
        }
        // A file that could stand alone may still be meant to be laid over the default one.
        container.gaps.push(Gap {
            step: 6,
            place: Place::Span(container.span),
            reason: "this file may be laid over the default one, which would add to it".to_owned(),
            broken: false,
        });
    }
    if containers.is_empty() && !loader.gaps.iter().any(|gap| gap.broken) {
        loader.gap_at(
            1,
            Place::Path(path.to_owned()),
            "this file has no `services`",
        );
    }
    containers
}
