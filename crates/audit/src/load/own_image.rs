//! An image that is run by name, and that may be the project's own.

use std::cmp::Reverse;

use super::build;
use super::discover::launcher_kind;
use crate::catalog::agents;
use crate::catalog::images::Reference;
use crate::loader::Loader;
use crate::model::{Container, Recipe};
use crate::source::{Text, decode};
use crate::syntax::words::contains_any;
use crate::{limits, paths};

/// `named_in` is the file that runs it. Returns whether the image is the project's own.
pub fn apply(loader: &mut Loader, container: &mut Container, image: Text, named_in: &str) -> bool {
    let repository = Reference::parse(build::image_key(&image.value)).repository;
    let is_pulled = repository.contains('/') && !repository.contains('$');
    let known = build::recipe(loader, &image.value);

    let Some(recipe) = known.or_else(|| likely_recipe(loader, &image, named_in, is_pulled)) else {
        build::use_image(loader, container, image);
        return false;
    };
    build::use_recipe(loader, container, &recipe);
    container
        .images
        .extend((is_pulled && !recipe.is_local).then_some(image));
    true
}

/// The Dockerfile for an image that is named like the project's own, but that nothing builds.
fn likely_recipe(
    loader: &mut Loader,
    image: &Text,
    named_in: &str,
    is_pulled: bool,
) -> Option<Recipe> {
    let reference = Reference::parse(&image.value);
    let name = reference.repository.to_ascii_lowercase();
    let project = loader
        .sources
        .root()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase();
    let is_for_agents = agents::is_in_name(&name) || contains_any(&name, "sandbox agent");
    let launcher = paths::name(named_in).split('.').next().unwrap_or("");
    let is_namesake = [launcher, &project].contains(&paths::name(&name));
    let is_launched = launcher_kind(paths::name(named_in)).is_some()
        || !named_in.ends_with("ml") && !named_in.ends_with(".json");
    // A label says where an image's source is, under the name that it is published by.
    let mut is_labelled = || {
        let published = name.split_once('/').map_or("", |(_, rest)| rest);
        let text = loader
            .skim("Dockerfile", limits::SEARCHED_BYTES)
            .to_ascii_lowercase();
        let names_it = |line: &str| line.contains("image.source") && line.contains(published);
        published.contains('/') && text.lines().any(names_it)
    };
    let is_own = is_for_agents
        && (is_launched || !is_pulled || project.contains(paths::name(&name)) || is_labelled())
        || is_launched && (!is_pulled || is_namesake);
    // A dev container's image is often built ahead of time, from the Dockerfile beside it.
    let is_prebuilt = named_in.ends_with("devcontainer.json")
        && name.contains("dev")
        && loader
            .dockerfiles
            .contains(&paths::join(paths::parent(named_in), "Dockerfile"));
    if reference.is_well_known() || !is_own && !is_prebuilt {
        return None;
    }
    let tagged = format!("{name}-{}", reference.tag.unwrap_or(""));
    let is_sidecar = |text: &str| {
        ["proxy", "squid", "gateway", "dns", "test"]
            .iter()
            .any(|word| text.contains(word))
    };
    let fitness = |path: &&String| {
        let lower = path.to_ascii_lowercase();
        let bytes = loader.sources.peek(path, limits::SEARCHED_BYTES);
        let text = decode(&bytes.unwrap_or_default());
        let named = lower.split(['/', '.', '-', '_']).filter(|word| {
            word.len() > 2 && tagged.split(['/', '-', '_']).any(|part| part == *word)
        });
        (
            build::has_base(&text),
            is_prebuilt && paths::parent(path) == paths::parent(named_in),
            named.count(),
            !lower.contains("example"),
            paths::parent(path) == paths::parent(named_in),
            agents::names_agent(&text),
            Reverse(path.len()),
        )
    };
    let candidates = loader
        .dockerfiles
        .iter()
        .filter(|path| is_sidecar(path) == is_sidecar(&name));
    let best = candidates.take(limits::PROGRAMS).max_by_key(fitness);
    let inline = loader
        .inline_dockerfiles
        .first()
        .filter(|_| !is_sidecar(&name) && best.is_none_or(|path| path.contains("example")));
    let recipe = match inline {
        Some(recipe) => recipe.clone(),
        None => build::guessed_recipe(&loader.sources, best?, image.span),
    };
    let dockerfile = &recipe.dockerfile.value;
    loader.spend(loader.dockerfiles.len() + 64 * loader.dockerfiles.len().min(limits::PROGRAMS));
    // What a registry holds need not be what the Dockerfile says.
    loader.gap(
        if is_pulled { 8 } else { 1 },
        image.span,
        format!(
            "nothing here was found to build this image; `{dockerfile}` was audited in its place"
        ),
    );
    Some(recipe)
}
