//! The image that a Compose service names or builds.

use super::variables::variables;
use crate::load::build::{self, Build};
use crate::load::compose_model::{Model, Service};
use crate::load::own_image;
use crate::loader::Loader;
use crate::model::{Container, EVERY_STEP, Recipe, Scope};
use crate::paths;
use crate::source::Text;
use crate::syntax::interpolate::is_symbolic;

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    let builds = || {
        service
            .all("build")
            .filter(|setting| !setting.node.items().is_empty())
    };
    let Some(first) = builds().next() else {
        match service
            .last("image")
            .and_then(|setting| model.text(&setting.node))
        {
            Some(image) => {
                let file = loader.sources.path(image.span).to_owned();
                own_image::apply(loader, container, image, &file);
            }
            None => loader.gap(
                EVERY_STEP,
                service.name.span,
                "this service has no image and no build",
            ),
        }
        return;
    };
    let option = |key: &str| {
        builds().rev().find_map(|setting| {
            let short_form = (key == "context" && !setting.node.is_map()).then_some(&*setting.node);
            Some((
                model.text(setting.node.get(key).or(short_form)?)?,
                &setting.folder,
            ))
        })
    };
    let context = option("context").map_or(first.folder.clone(), |(context, folder)| {
        paths::join(folder, &context.value)
    });
    let arguments: Vec<_> = builds()
        .filter_map(|setting| setting.node.get("args"))
        .flat_map(|node| variables(node, Scope::BuildArgument, model))
        .collect();
    let dockerfile =
        option("dockerfile").map_or(Text::new("Dockerfile", first.key.span), |(name, _)| name);
    let file = match option("dockerfile_inline") {
        Some((inline, _)) => {
            loader.gap(
                EVERY_STEP,
                inline.span,
                "a Dockerfile written inside a Compose file is not followed",
            );
            None
        }
        None => {
            let (named, podmans) = (
                paths::join(&context, &dockerfile.value),
                paths::join(&context, "Containerfile"),
            );
            let is_podmans = !loader.sources.exists(&named) && loader.sources.exists(&podmans);
            // A launcher may set the path to where it is installed, which leaves the file's name to go by.
            let by_name = loader
                .dockerfiles
                .iter()
                .filter(|path| {
                    (is_symbolic(&named) || named.starts_with('/'))
                        && paths::name(path) == paths::name(&named)
                })
                .min_by_key(|path| paths::parent(path) != first.folder)
                .cloned();
            loader.read(
                &by_name.unwrap_or(if is_podmans { podmans } else { named }),
                Some(dockerfile.span),
            )
        }
    };
    let target = option("target").map(|(target, _)| target);
    if let (Some(file), Some(image)) = (
        &file,
        service
            .last("image")
            .and_then(|setting| model.text(&setting.node)),
    ) {
        let recipe = Recipe {
            dockerfile: Text::new(&file.path, dockerfile.span),
            context: context.clone(),
            target: target.clone(),
            arguments: arguments.clone(),
            ..Recipe::default()
        };
        loader
            .recipes
            .insert(build::image_key(&image.value).to_owned(), recipe);
    }
    build::apply(
        loader,
        container,
        Build {
            file,
            context,
            target,
            arguments,
            ..Build::default()
        },
    );
}
