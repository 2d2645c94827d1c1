//! The images that a launcher builds, each with the Dockerfile that it is made from.

use super::engine_call::{self, Arguments};
use super::heredocs;
use super::launcher_paths::in_project;
use crate::catalog::engines::Verb;
use crate::loader::Loader;
use crate::model::{HOST_CHOSEN, Machine, Recipe, Scope};
use crate::paths;
use crate::source::Text;

pub fn record(loader: &mut Loader, launcher: &str, machines: [&Machine; 2]) {
    let builds = machines.into_iter().flat_map(|machine| {
        engine_call::all(machine, Verb::Build).map(move |build| (machine, build))
    });
    for (machine, (run, words)) in builds {
        let arguments = Arguments::anywhere(&loader.sources, words);
        let find = |written: &str| in_project(launcher, &run.folder, written);
        let named = arguments.value(&["-f", "--file"]).map(|file| file.value);
        let usual = arguments
            .operands
            .last()
            .map(|context| format!("{}/Dockerfile", context.value));
        let on_host = paths::join(&run.folder, &named.or(usual).unwrap_or_default());
        let chunks = [
            run.input.clone(),
            heredocs::written_to(loader, machine, &on_host),
        ]
        .concat();
        let heredocs = heredocs::among(loader, &chunks);
        heredocs::note_the_rest(loader, &chunks, &heredocs);
        let contexts = arguments
            .operands
            .last()
            .map_or(Vec::new(), |context| find(&context.value));
        let dockerfiles = match arguments.value(&["-f", "--file"]) {
            Some(file) => find(&file.value),
            None => contexts
                .iter()
                .flat_map(|context| {
                    ["Dockerfile", "Containerfile"].map(|name| paths::join(context, name))
                })
                .collect(),
        };
        let Some(dockerfile) = dockerfiles
            .into_iter()
            .find(|path| loader.sources.exists(path))
            .or(heredocs
                .first()
                .map(|span| loader.sources.path(*span).to_owned()))
        else {
            continue;
        };
        let holds = |context: &&String| paths::below(&dockerfile, context).is_some();
        let context = contexts.iter().find(holds).or(contexts
            .iter()
            .find(|context| loader.sources.is_folder(context)));
        let given = arguments
            .all(&["--build-arg"])
            .map(|(text, from_host)| engine_call::variable(text, from_host, Scope::BuildArgument));
        let context_on_host = arguments
            .operands
            .last()
            .map_or("", |context| &context.value);
        let context_on_host = paths::join(&run.folder, context_on_host);
        let recipe = Recipe {
            written: heredocs::written_below(loader, machine, &context_on_host),
            context: context
                .map_or(paths::parent(&dockerfile), String::as_str)
                .to_owned(),
            dockerfile: Text::new(&dockerfile, run.span),
            target: arguments.value(&["--target"]),
            arguments: given.collect(),
            is_local: true,
            is_built_in_place: heredocs.is_empty() && paths::below(&on_host, HOST_CHOSEN).is_some(),
            heredocs,
        };
        for (tag, _) in arguments.all(&["-t", "--tag"]) {
            loader
                .recipes
                .entry(super::build::image_key(&tag.value).to_owned())
                .or_insert_with(|| recipe.clone());
        }
    }
}
