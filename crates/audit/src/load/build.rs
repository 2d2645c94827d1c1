//! Follows a Dockerfile to its target stage.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::discover;
use crate::catalog::commands::lets_anyone_write;
use crate::catalog::features::Effect;
use crate::catalog::images::Reference;
use crate::catalog::secrets;
use crate::loader::Loader;
use crate::model::{
    Container, Content, EVERY_STEP, FileSystem, Machine, Phase, Program, Recipe, Scope, SudoRule,
    Value, Variable, Via,
};
use crate::shell::interpreter::Context;
use crate::source::{File, Text};
use crate::syntax::code::Code;
use crate::syntax::dockerfile::{self, Instruction, unquote};
use crate::syntax::interpolate::{expand, is_symbolic};
use crate::{limits, paths};

pub struct Build {
    pub file: Option<Rc<File>>,
    pub context: String,
    pub target: Option<Text>,
    pub arguments: Vec<Variable>,
}

type Environment = BTreeMap<String, Text>;

struct Stage<'a> {
    name: Option<String>,
    from: Text,
    instructions: &'a [Instruction],
}

pub fn load_alone(loader: &mut Loader, path: &str) -> Vec<Container> {
    let Some(file) = loader.read(path, None) else {
        return Vec::new();
    };
    if !file.text.lines().any(|line| {
        line.trim_start()
            .get(..4)
            .is_some_and(|word| word.eq_ignore_ascii_case("FROM"))
    }) {
        loader.gap(
            1,
            file.span.part(0..0),
            "this has no FROM, so it is a fragment rather than a Dockerfile",
        );
        return Vec::new();
    }
    let folder = paths::parent(path);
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
            context: folder.to_owned(),
            target: None,
            arguments: Vec::new(),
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
    let instructions = if discover::is_template(&file.path) {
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

struct Builder<'a> {
    loader: &'a mut Loader,
    context: &'a str,
    given: Environment,
    globals: Environment,
    environment: Environment,
}

impl Builder<'_> {
    fn expand(&self, word: &Text) -> Text {
        let lookup = |name: &str| self.environment.get(name).map(|text| text.value.clone());
        Text::new(expand(&unquote(&word.value), &lookup).value, word.span)
    }

    /// A template's placeholder is an image that is not known.
    fn base_image(&self, word: &Text) -> Text {
        let image = self.expand(word);
        if image.value.contains(['{', '%']) && !is_symbolic(&image.value)
            || image.value.starts_with('@')
        {
            return Text::new("${...}", image.span);
        }
        image
    }

    fn apply(&mut self, container: &mut Container, instruction: &Instruction) {
        self.loader
            .spend(limits::INSTRUCTION_STEPS + instruction.arguments.text.len() / 64);
        if self.loader.exhausted() {
            return;
        }
        let whole = || self.expand(&instruction.arguments.text_of(&instruction.arguments.text));
        let program = || {
            instruction
                .exec_form()
                .map_or_else(|| Program::Shell(script(instruction)), Program::Exec)
        };
        match instruction.keyword {
            "ARG" | "ENV" => self.define(container, instruction),
            "USER" => container.container_user = Some(whole()),
            "WORKDIR" => {
                container.working_folder =
                    paths::join(&paths::join("/", &container.working_folder), &whole().value)
            }
            "ENTRYPOINT" => (container.entrypoint, container.command) = (Some(program()), None),
            "CMD" => container.command = Some(program()),
            "COPY" | "ADD" => self.copy(container, instruction),
            "RUN" => {
                let user = container
                    .container_user
                    .as_ref()
                    .map_or("root", |user| &user.value);
                let context = Context {
                    phase: Phase::Build,
                    user,
                    folder: &paths::join("/", &container.working_folder),
                    environment: &self.environment,
                };
                container.machine.run(self.loader, &program(), &context);
            }
            _ => {}
        }
    }

    fn define(&mut self, container: &mut Container, instruction: &Instruction) {
        let code = &instruction.arguments;
        let scope = if instruction.keyword == "ARG" {
            Scope::BuildArgument
        } else {
            Scope::Image
        };
        let words = dockerfile::words(&code.text);
        let pairs = match words
            .first()
            .filter(|first| scope == Scope::Image && !first.contains('='))
        {
            Some(name) => vec![(*name, code.text.strip_prefix(name).map(str::trim))],
            None => words
                .iter()
                .map(|word| {
                    word.split_once('=')
                        .map_or((*word, None), |(name, value)| (name, Some(value)))
                })
                .collect(),
        };
        for (name, written) in pairs {
            let own = written.map(|written| self.expand(&code.text_of(written)));
            self.loader
                .spend(1 + own.as_ref().map_or(0, |own| own.value.len() / 64));
            let given = self.given.get(name).filter(|given| {
                scope == Scope::BuildArgument && !(is_symbolic(&given.value) && own.is_some())
            });
            let value = given.or(own.as_ref()).or(self.globals.get(name)).cloned();
            // A value that only repeats a build argument is reported where that is written.
            let own = own.unwrap_or_else(|| Text::new("", code.text_of(name).span));
            let repeated = written.and_then(|written| {
                self.environment
                    .get(written.trim_matches(['"', '$', '{', '}']))
                    .filter(|_| written.contains('$'))
            });
            let own = repeated
                .filter(|earlier| earlier.value == own.value)
                .cloned()
                .unwrap_or(own);
            container.variables.push(Variable {
                name: code.text_of(name),
                value: own,
                from_host: Vec::new(),
                scope,
            });
            if let Some(value) = value.filter(|_| !self.loader.exhausted()) {
                self.environment.insert(name.to_owned(), value);
            }
        }
    }

    fn copy(&mut self, container: &mut Container, instruction: &Instruction) {
        let words: Vec<_> = instruction
            .exec_form()
            .unwrap_or_else(|| instruction.words())
            .iter()
            .map(|word| self.expand(word))
            .collect();
        let Some((target, sources)) = words
            .split_last()
            .filter(|_| instruction.flag("--from").is_none())
        else {
            return;
        };
        let destination = paths::join(&paths::join("/", &container.working_folder), &target.value);
        let into_folder = target.value.ends_with(['/', '.'])
            || sources.len() > 1
            || matches!(paths::name(&destination), "bin" | "sbin" | "sudoers.d");
        let place = |name: &str| {
            paths::join(
                &destination,
                if into_folder { paths::name(name) } else { "" },
            )
        };
        container.copied_secrets.extend(
            sources
                .iter()
                .filter(|source| secrets::names_secret_file(paths::name(&source.value)))
                .cloned(),
        );
        let Machine { files, .. } = &mut container.machine;
        let mut placed = Vec::new();
        for heredoc in &instruction.heredocs {
            let body = expand(&heredoc.body.value, &|name| {
                self.environment.get(name).map(|text| text.value.clone())
            })
            .value;
            let is_script = heredoc.body.value.starts_with("#!");
            placed.push((
                place(&heredoc.terminator.value),
                Content::Written(vec![Value::known(
                    if is_script {
                        &heredoc.body.value
                    } else {
                        &body
                    },
                    heredoc.body.span,
                )]),
            ));
        }
        for source in sources
            .iter()
            .filter(|source| !source.value.starts_with("<<"))
        {
            if source.value.contains("://") {
                let download = instruction
                    .flag("--checksum")
                    .is_none()
                    .then(|| Rc::new(source.clone()));
                placed.push((
                    place(&source.value),
                    Content::Written(vec![Value {
                        download,
                        ..Value::unknown(source.span)
                    }]),
                ));
                continue;
            }
            let path = self.source_path(source);
            self.loader.spend(8);
            if self.loader.sources.is_folder(&path) {
                files.copy_folder(&destination, &path);
                self.own(files, instruction, &destination);
            } else if path.contains(['*', '?']) {
                let names = self.loader.sources.list(paths::parent(&path));
                self.loader.spend(names.len());
                let matching = names
                    .iter()
                    .filter(|name| paths::glob_matches(paths::name(&path), name));
                placed.extend(matching.map(|name| {
                    (
                        place(name),
                        Content::Project(paths::join(paths::parent(&path), name)),
                    )
                }));
            } else {
                placed.push((place(&path), Content::Project(path)));
            }
        }
        for (path, content) in placed {
            files.put(&path, content);
            self.own(files, instruction, &path);
        }
    }

    /// A Dockerfile that no file gives a context for may be built from the top, or from its folder.
    fn source_path(&self, source: &Text) -> String {
        let (written, sources) = (source.value.trim_start_matches('/'), &self.loader.sources);
        let path = paths::join(self.context, written);
        let others = ["", paths::parent(sources.path(source.span))]
            .map(|folder| paths::join(folder, written));
        let is_elsewhere = !written.contains('*') && !sources.exists(&path);
        others
            .into_iter()
            .find(|other| is_elsewhere && sources.exists(other))
            .unwrap_or(path)
    }

    fn own(&self, files: &mut FileSystem, instruction: &Instruction, path: &str) {
        let owner = self
            .expand(&Text::new(
                instruction.flag("--chown").unwrap_or("root"),
                instruction.span,
            ))
            .value;
        let for_anyone = instruction.flag("--chmod").is_some_and(lets_anyone_write);
        files.grant(
            path,
            (!for_anyone).then_some(&owner),
            true,
            instruction.span,
        );
    }
}

/// A `RUN` line as the shell gets it. A heredoc alone, or before a shell's name, is itself the script.
fn script(instruction: &Instruction) -> Code {
    let mut code = instruction.arguments.clone();
    if let [heredoc] = instruction.heredocs.as_slice()
        && code.text.starts_with("<<")
        && instruction
            .words()
            .iter()
            .skip_while(|word| !word.value.contains(&heredoc.terminator.value))
            .nth(1)
            .is_none_or(|program| program.value.ends_with("sh"))
    {
        let body = &heredoc.body;
        let is_foreign = body
            .value
            .lines()
            .next()
            .is_some_and(|line| line.starts_with("#!") && !line.contains("sh"));
        return Code::verbatim(if is_foreign { "" } else { &body.value }, body.span);
    }
    for heredoc in &instruction.heredocs {
        code.push("\n", heredoc.body.span.part(0..0));
        code.push(&heredoc.body.value, heredoc.body.span);
        code.push(&heredoc.terminator.value, heredoc.terminator.span);
    }
    code
}
