//! Follows a Dockerfile to its target stage.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::instructions::{Builder, Environment};
use crate::catalog::agents;
use crate::catalog::features::Effect;
use crate::catalog::images::Reference;
use crate::loader::Loader;
use crate::model::{Container, Content, EVERY_STEP, Recipe, Scope, SudoRule, Variable, Via};
use crate::source::{File, Sources, Span, Text, decode};
use crate::syntax::dockerfile::{self, Instruction};
use crate::syntax::interpolate::is_symbolic;
use crate::syntax::template::is_template;
use crate::{limits, paths};

#[derive(Default)]
pub struct Build {
    pub file: Option<Rc<File>>,
    pub context: String,
    pub target: Option<Text>,
    pub arguments: Vec<Variable>,
    /// The scripts that a launcher writes into the context.
    pub written: Vec<(String, Content)>,
}

struct Stage<'a> {
    name: Option<String>,
    from: Text,
    instructions: &'a [Instruction],
}

/// Whether a Dockerfile has a `FROM`. One without is a fragment.
pub fn has_base(text: &str) -> bool {
    text.lines().any(|line| {
        line.trim_start()
            .get(..4)
            .is_some_and(|word| word.eq_ignore_ascii_case("FROM"))
    })
}

pub fn load_alone(loader: &mut Loader, path: &str) -> Vec<Container> {
    let Some(file) = loader.read(path, None) else {
        return Vec::new();
    };
    if !has_base(&file.text) {
        loader.gap(
            1,
            file.span.part(0..0),
            "this has no FROM, so it is a fragment rather than a Dockerfile",
        );
        return Vec::new();
    }
    let folder = paths::parent(path);
    let context = guessed_recipe(&loader.sources, path, file.span).context;
    let mut container = Container {
        name: path.to_owned(),
        is_image_only: true,
        workspace: folder.to_owned(),
        group: loader.next_group(),
        ..Container::default()
    };
    apply(
        loader,
        &mut container,
        Build {
            file: Some(file),
            context,
            ..Build::default()
        },
    );
    let Some(base) = &container.base else {
        return Vec::new();
    };
    container.span = base.span;
    vec![container]
}

/// What an image's recipe is kept under.
pub fn image_key(image: &str) -> &str {
    image
        .trim_start_matches("localhost/")
        .trim_end_matches(":latest")
}

/// How the project builds an image. A tag that only the host knows matches any.
pub fn recipe(loader: &Loader, image: &str) -> Option<Recipe> {
    let wanted = Reference::parse(image_key(image));
    let is_alike = |(key, _): &(&String, &Recipe)| {
        let built = Reference::parse(key);
        built.repository == wanted.repository
            && [built.tag, wanted.tag]
                .iter()
                .flatten()
                .any(|tag| tag.contains('$'))
    };
    let alike = || {
        loader
            .recipes
            .iter()
            .take(limits::LAUNCHERS)
            .find(is_alike)
            .map(|(_, recipe)| recipe)
    };
    loader.recipes.get(image_key(image)).or_else(alike).cloned()
}

pub fn use_recipe(loader: &mut Loader, container: &mut Container, recipe: &Recipe) {
    let file = loader
        .heredocs(&recipe.heredocs)
        .or_else(|| loader.read(&recipe.dockerfile.value, Some(recipe.dockerfile.span)));
    container.built_in_place = container
        .built_in_place
        .or(recipe.is_built_in_place.then_some(recipe.dockerfile.span));
    apply(
        loader,
        container,
        Build {
            file,
            context: recipe.context.clone(),
            target: recipe.target.clone(),
            arguments: recipe.arguments.clone(),
            written: recipe.written.clone(),
        },
    );
}

pub fn use_image(loader: &mut Loader, container: &mut Container, image: Text) {
    let is_new = |recipe: &Recipe| {
        container.configuration.len() < limits::REFERENCE_DEPTH
            && !container.configuration.contains(&recipe.dockerfile.value)
    };
    if let Some(recipe) = recipe(loader, &image.value)
        .filter(is_new)
        .filter(|_| !image.value.starts_with('$'))
    {
        return use_recipe(loader, container, &recipe);
    }
    if let Some(recipe) = likely_base(loader, container, &image).filter(is_new) {
        let reason = format!(
            "nothing here was found to build this image; `{}` was audited in its place",
            recipe.dockerfile.value
        );
        loader.gap(8, image.span, reason);
        use_recipe(loader, container, &recipe);
        container
            .images
            .extend(image.value.contains('/').then_some(image));
        return;
    }
    if Reference::parse(&image.value).starts_as_root() {
        container.container_user = Some(Text::new("root", image.span));
    }
    // The sudo rule is in the image itself, however the container is started.
    let reference = Reference::parse(&image.value);
    if reference.effects().contains(&Effect::Sudo) {
        let via = Via::Image(reference.repository.to_owned());
        container.sudo = vec![SudoRule::for_everything(image.span, via)];
    }
    pull(loader, container, image.clone());
    container.base = Some(image);
}

/// The project's own Dockerfile for an image that another one starts from, such as `box-base`.
fn likely_base(loader: &mut Loader, container: &Container, image: &Text) -> Option<Recipe> {
    let reference = Reference::parse(image_key(&image.value));
    let name = paths::name(reference.repository);
    let is_base = name.ends_with("-base") || reference.tag == Some("base");
    let is_own =
        !reference.repository.contains('/') || agents::runs_agent(name) || name.contains("sandbox");
    if !is_base || !is_own || reference.is_well_known() {
        return None;
    }
    loader.spend(loader.dockerfiles.len());
    let is_named = |path: &&String| path.split(['/', '.', '-', '_']).any(|word| word == "base");
    let mut named = loader.dockerfiles.iter().filter(is_named);
    let dockerfile = named
        .next()
        .filter(|path| named.next().is_none() && !container.configuration.contains(path))?;
    Some(guessed_recipe(&loader.sources, dockerfile, image.span))
}

/// How a Dockerfile is built if nothing says so: in its own folder, unless what it copies is found
/// only from the top of the project.
pub fn guessed_recipe(sources: &Sources, dockerfile: &str, reference: Span) -> Recipe {
    let text = decode(
        &sources
            .peek(dockerfile, limits::SEARCHED_BYTES)
            .unwrap_or_default(),
    );
    let folder = paths::parent(dockerfile);
    let copies = text.lines().filter_map(|line| line.strip_prefix("COPY "));
    let mut copied = copies
        .filter_map(|rest| rest.split(' ').find(|word| !word.starts_with("--")))
        .take(limits::LAUNCHES);
    let is_from_top =
        copied.any(|path| sources.exists(path) && !sources.exists(&paths::join(folder, path)));
    Recipe {
        context: if is_from_top { "" } else { folder }.to_owned(),
        dockerfile: Text::new(dockerfile, reference),
        ..Recipe::default()
    }
}

fn pull(loader: &mut Loader, container: &mut Container, image: Text) {
    if is_symbolic(&image.value) {
        loader.gap(
            8,
            image.span,
            "this image's name depends on a variable with no value in the project",
        );
    }
    if image.value != "scratch" {
        container.images.push(image);
    }
}

pub fn apply(loader: &mut Loader, container: &mut Container, build: Build) {
    container.variables.extend(build.arguments.iter().cloned());
    let Some(file) = &build.file else { return };
    loader.claimed.insert(file.path.clone());
    container.configuration.push(file.path.clone());
    if let Some((_, span)) = file
        .lines()
        .find(|(line, _)| dockerfile::is_placeholder(line))
    {
        loader.gap(8, span, "what is put in this template's place was not read");
    }
    let parsed = dockerfile::parse(file);
    let instructions = if is_template(&file.path) {
        // A template need not be a valid Dockerfile until it is filled in.
        let (step, reason) = match parsed {
            Ok(_) => (8, "what is filled in to this template was not read"),
            Err(_) => (
                EVERY_STEP,
                "this template could not be read as a Dockerfile",
            ),
        };
        loader.gap(step, file.span.part(0..0), reason);
        parsed.ok()
    } else {
        loader.checked(parsed)
    };
    if let Some(instructions) = instructions {
        follow(loader, container, &build, &instructions);
    }
}

pub fn follow(
    loader: &mut Loader,
    container: &mut Container,
    build: &Build,
    instructions: &[Instruction],
) {
    let given = build
        .arguments
        .iter()
        .map(|argument| (argument.name.value.clone(), argument.value.clone()))
        .collect();
    let mut builder = Builder {
        loader,
        context: &build.context,
        written: &build.written,
        given,
        globals: Environment::new(),
        environment: Environment::new(),
    };
    let mut stages = Vec::new();
    for chunk in instructions.chunk_by(|_, next| next.keyword != "FROM") {
        match chunk.split_first() {
            Some((from, instructions)) if from.keyword == "FROM" => {
                let words = from.words();
                let name = words.get(2).map(|name| name.value.to_lowercase());
                stages.extend(words.first().map(|image| Stage {
                    name,
                    from: builder.base_image(image),
                    instructions,
                }));
            }
            _ => {
                chunk
                    .iter()
                    .for_each(|global| builder.apply(container, global));
                builder.globals = builder.environment.clone();
            }
        }
    }
    let by_name: BTreeMap<_, _> = stages
        .iter()
        .enumerate()
        .filter_map(|(index, stage)| Some((stage.name.as_deref()?, index)))
        .collect();
    let find = |name: &str, before: usize| {
        by_name
            .get(name.to_lowercase().as_str())
            .copied()
            .or(name.parse().ok())
            .filter(|index| *index < before)
    };
    let mut target = stages.len().saturating_sub(1);
    if let Some(wanted) = &build.target {
        match find(&wanted.value, stages.len()) {
            Some(index) => target = index,
            None => builder.loader.gap(
                1,
                wanted.span,
                "the Dockerfile has no such stage, so its last was audited",
            ),
        }
    }

    // The target comes first. Stages that it only copies from matter for what they download.
    let (mut pending, mut done) = (vec![target], BTreeSet::new());
    let installs_agent = |index: &usize| {
        let mut steps = stages
            .get(*index)
            .into_iter()
            .flat_map(|stage| stage.instructions);
        steps.any(|step| agents::names_agent(&step.arguments.text))
    };
    // A file with a stage for each agent is built once for each, whichever comes last.
    if build.target.is_none() && (container.is_image_only || installs_agent(&target)) {
        pending.splice(
            ..0,
            (0..target).filter(installs_agent).take(limits::LAUNCHES),
        );
    }
    while let Some(last) = pending.pop().filter(|_| !builder.loader.exhausted()) {
        if !done.insert(last) {
            continue;
        }
        let parent = |index: &usize| find(&stages.get(*index)?.from.value, *index);
        let lineage: Vec<_> = std::iter::successors(Some(last), parent)
            .filter_map(|index| stages.get(index))
            .collect();
        builder.loader.spend(lineage.len());
        let mut scratch = Container {
            configuration: container.configuration.clone(),
            ..Container::default()
        };
        let built = if last == target {
            &mut *container
        } else {
            &mut scratch
        };
        builder.environment.clear();
        if let Some(first) = lineage.last() {
            use_image(builder.loader, built, first.from.clone());
            builder.environment = built.environment(false);
        }
        for instruction in lineage.iter().rev().flat_map(|stage| stage.instructions) {
            builder.apply(built, instruction);
            for flag in &instruction.flags {
                let Some(source) = flag
                    .value
                    .split([',', '-'])
                    .find(|field| field.starts_with("from="))
                    .and(flag.value.split_once("from="))
                else {
                    continue;
                };
                let source = builder.expand(&Text::new(
                    source.1.split(',').next().unwrap_or(""),
                    flag.span,
                ));
                match find(&source.value, stages.len()) {
                    Some(index) => pending.push(index),
                    None if source.value.contains([':', '/']) => {
                        pull(builder.loader, built, source)
                    }
                    None => {}
                }
            }
        }
        container.images.append(&mut scratch.images);
        container
            .machine
            .trace
            .events
            .append(&mut scratch.machine.trace.events);
        container
            .variables
            .extend(scratch.variables.into_iter().map(|variable| Variable {
                scope: Scope::BuildArgument,
                ..variable
            }));
    }
}
