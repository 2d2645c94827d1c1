//! An agent's Compose file or Dockerfile that is written inside a script or a program, where no
//! path through that was followed to its use.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::compose_model::Source;
use super::discover::Found;
use super::{build, compose, whole_program};
use crate::catalog::agents;
use crate::limits;
use crate::loader::Loader;
use crate::model::{Container, EVERY_STEP, Gap, Place, Recipe};
use crate::source::{File, Span, Text};
use crate::syntax::{dockerfile, inline_files, yaml};

const GAP: &str =
    "this Compose file is written by a script or a program, and was read without its variables";

/// The scripts and programs that may hold either.
pub fn holders(loader: &mut Loader, found: &Found) -> Vec<Rc<File>> {
    let scripts = found
        .launchers
        .iter()
        .map(String::as_str)
        .take(limits::PROGRAMS);
    // A project with files of both kinds has no need to generate them.
    let generates = found.dockerfiles.is_empty()
        || found.compose_files.is_empty() && found.devcontainers.is_empty();
    let programs = if generates {
        whole_program::likely_files(found)
    } else {
        Vec::new()
    };
    let holds = |text: &str| {
        text.contains("services:\n") || text.contains("FROM ") && text.contains("\nRUN ")
    };
    let paths = scripts.chain(programs.into_iter().take(limits::PROGRAMS));
    paths
        .filter_map(|path| loader.read_if(path, holds))
        .take(limits::LAUNCHES)
        .collect()
}

pub fn dockerfiles(loader: &mut Loader, holders: &[Rc<File>]) -> Vec<Recipe> {
    let mut recipes = Vec::new();
    for file in holders {
        for span in inline_files::starting_with(file, "FROM ").take(limits::LAUNCHES) {
            if agents::names_agent(loader.sources.text(span))
                && loader
                    .heredocs(&[span])
                    .is_some_and(|alone| dockerfile::parse(&alone).is_ok())
            {
                recipes.push(Recipe {
                    dockerfile: Text::new(&file.path, span),
                    heredocs: vec![span],
                    ..Recipe::default()
                });
            }
        }
    }
    recipes
}

fn is_agents(compose: &str) -> bool {
    let is_agents_image = |line: &str| line.contains(" image:") && agents::runs_agent(line);
    agents::names_agent(compose) || compose.lines().any(is_agents_image)
}

fn lies_in(inner: Span, outer: Span) -> bool {
    inner.file == outer.file && (outer.start..outer.end).contains(&inner.start)
}

/// The groups of the Compose files that none of `known` comes from.
pub fn services(
    loader: &mut Loader,
    holders: &[Rc<File>],
    known: &[Vec<Container>],
) -> Vec<Vec<Container>> {
    let mut groups = Vec::new();
    for file in holders {
        for span in inline_files::starting_with(file, "services:").take(limits::LAUNCHES) {
            let code = inline_files::as_yaml(file, span);
            loader.spend(known.len() + code.text.len() / 16);
            // Without an image or a build, it is laid over another file.
            let stands_alone = code.text.contains(" image:") || code.text.contains(" build:");
            if loader.exhausted()
                || !stands_alone
                || !is_agents(&code.text)
                || known
                    .iter()
                    .flatten()
                    .any(|container| lies_in(container.span, span))
                || yaml::parse_code(&code).is_err()
            {
                continue;
            }
            let source = Source {
                written: Some(code),
                ..Source::at(&file.path)
            };
            let gap = Gap {
                step: EVERY_STEP,
                place: Place::Span(span.part(0..0)),
                reason: GAP.to_owned(),
                broken: false,
            };
            let (group, gaps) = loader.aside(|loader| {
                loader.record(gap);
                compose::load(loader, &[source], "", BTreeMap::new())
            });
            // What looks broken without its variables is no fault of the project's.
            if gaps.iter().all(|gap| !gap.broken) {
                loader.gaps.extend(gaps);
                groups.push(group);
            }
        }
    }
    groups
}

/// The images of the Dockerfiles that none of `known` is made from.
pub fn images(loader: &mut Loader, known: &[Vec<Container>]) -> Vec<Vec<Container>> {
    let is_unused = |recipe: &Recipe| {
        let mut bases = known
            .iter()
            .flatten()
            .filter_map(|container| container.base.as_ref());
        !bases.any(|base| lies_in(base.span, recipe.dockerfile.span))
    };
    let recipes = std::mem::take(&mut loader.inline_dockerfiles);
    let load = |recipe: Recipe| {
        let mut container = Container {
            name: recipe.dockerfile.value.clone(),
            is_image_only: true,
            group: loader.next_group(),
            ..Container::default()
        };
        build::use_recipe(loader, &mut container, &recipe);
        container.span = container.base.as_ref()?.span;
        Some(vec![container])
    };
    recipes
        .into_iter()
        .take(limits::LAUNCHES)
        .filter(is_unused)
        .filter_map(load)
        .collect()
}
