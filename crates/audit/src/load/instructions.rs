//! What each instruction of a Dockerfile does to a container.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::catalog::commands::{lets_anyone_write, sets_user_id};
use crate::catalog::secrets;
use crate::loader::Loader;
use crate::model::{
    Container, Content, Doubt, Event, FileSystem, Machine, Phase, Program, Scope, Value, Variable,
};
use crate::shell::interpreter::Context;
use crate::source::Text;
use crate::syntax::code::Code;
use crate::syntax::dockerfile::{self, Instruction, unquote};
use crate::syntax::interpolate::{expand, is_symbolic};
use crate::syntax::words::{contains_any, is_listed};
use crate::{limits, paths};

pub type Environment = BTreeMap<String, Text>;

pub struct Builder<'a> {
    pub loader: &'a mut Loader,
    pub context: &'a str,
    pub written: &'a [(String, Content)],
    pub given: Environment,
    pub globals: Environment,
    pub environment: Environment,
}

impl Builder<'_> {
    pub fn expand(&self, word: &Text) -> Text {
        let lookup = |name: &str| self.environment.get(name).map(|text| text.value.clone());
        Text::new(expand(&unquote(&word.value), &lookup).value, word.span)
    }

    /// A template's placeholder is an image that is not known.
    pub fn base_image(&self, word: &Text) -> Text {
        let image = self.expand(word);
        if image.value.contains(['{', '%']) && !is_symbolic(&image.value)
            || image.value.starts_with('@')
        {
            return Text::new("${...}", image.span);
        }
        image
    }

    pub fn apply(&mut self, container: &mut Container, instruction: &Instruction) {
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
            "LABEL" if !instruction.arguments.text.contains("devcontainer.metadata") => {}
            "LABEL" | "ONBUILD" => container.doubt(
                Doubt::Privileges,
                instruction.span,
                "this instruction was not followed",
            ),
            "HEALTHCHECK" => {
                let text = &instruction.arguments.text;
                let command = text
                    .split_once(char::is_whitespace)
                    .map_or("", |(_, rest)| rest);
                // Brackets that hold no JSON are the shell's test.
                let words = serde_json::from_str::<Vec<String>>(command)
                    .map_or_else(|_| command.to_owned(), |words| words.join(" "));
                container.health_check = Some(Text::new(words, instruction.span))
            }
            "COPY" | "ADD" => self.copy(container, instruction),
            "RUN" => {
                self.bind(container, instruction);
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
                let before = (
                    container.machine.files.size(),
                    container.machine.trace.events.len(),
                );
                container.machine.run(self.loader, &program(), &context);
                if may_keep_secret(instruction, &container.machine, before) {
                    container.doubt(
                        Doubt::Credentials,
                        instruction.span,
                        "this step may leave a secret of the build in the image",
                    );
                }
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

    /// A project's own `.claude.json` only answers the agent's first questions, unless it has a login.
    fn is_preset(&mut self, source: &Text) -> bool {
        if paths::name(&source.value) != ".claude.json" {
            return false;
        }
        let text = self
            .loader
            .skim(&self.source_path(source), limits::SEARCHED_BYTES);
        !text.is_empty() && !contains_any(&text.to_ascii_lowercase(), "key token oauth secret")
    }

    fn copy(&mut self, container: &mut Container, instruction: &Instruction) {
        let words: Vec<_> = instruction
            .exec_form()
            .unwrap_or_else(|| instruction.words())
            .iter()
            .map(|word| self.expand(word))
            .collect();
        let Some((target, sources)) = words.split_last() else {
            return;
        };
        let is_set_user_id = instruction.flag("--chmod").is_some_and(sets_user_id);
        let is_archive = |source: &Text| {
            instruction.keyword == "ADD"
                && source.value.contains(".tar")
                && !source.value.contains("://")
        };
        let unpacks = matches!(target.value.as_str(), "/" | "/etc" | "/etc/")
            && sources.iter().any(|source| {
                is_archive(source)
                    || instruction.flag("--from").is_some() && source.value.ends_with('/')
            });
        if is_set_user_id || unpacks {
            container.doubt(
                Doubt::SetUserId,
                instruction.span,
                "what this adds may give root, and was not read",
            );
        }
        let destination = paths::join(&paths::join("/", &container.working_folder), &target.value);
        // A folder that exists keeps its owner, and so do the files that are in it.
        let exists = container
            .machine
            .files
            .is_folder(&destination, &self.loader.sources);
        if instruction.flag("--from").is_some() {
            if target.value.starts_with("/etc/sudoers") {
                self.loader.gap(
                    5,
                    target.span,
                    "the sudo rules from another stage were not read",
                );
            }
            // What is copied is not known, but who gets it is.
            if instruction.flag("--chown").is_some() {
                let files = &mut container.machine.files;
                if exists || target.value.ends_with("bin/") || !target.value.starts_with('/') {
                    for name in sources
                        .iter()
                        .flat_map(|source| landing_names(&source.value, &destination))
                    {
                        self.own(files, instruction, &paths::join(&destination, name));
                    }
                } else {
                    self.own(files, instruction, &destination);
                }
            }
            return;
        }
        let into_folder = target.value.ends_with(['/', '.'])
            || exists
            || sources.len() > 1
            || matches!(paths::name(&destination), "bin" | "sbin" | "sudoers.d");
        let place = |name: &str| {
            paths::join(
                &destination,
                if into_folder { paths::name(name) } else { "" },
            )
        };
        for source in sources {
            let plain = Text::new(source.value.trim_end_matches('*'), source.span);
            let name = paths::name(&plain.value);
            // A project's own `.npmrc` holds settings, and one that the user supplies a login.
            let is_supplied =
                name == ".npmrc" && !self.loader.sources.exists(&self.source_path(&plain));
            if is_supplied && source.value.ends_with('*') {
                let reason = "this copies the user's `.npmrc`, if there is one";
                container.doubt(Doubt::Credentials, source.span, reason);
            } else if is_supplied || secrets::names_secret_file(name) && !self.is_preset(&plain) {
                container.copied_secrets.push(source.clone());
            }
        }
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
            if self.loader.exhausted() {
                break;
            }
            let in_context = paths::join("", &source.value);
            if let Some((_, script)) = self.written.iter().find(|(own, _)| *own == in_context) {
                placed.push((place(&path), script.clone()));
            } else if self.loader.sources.is_folder(&path) {
                files.copy_folder(&destination, &path);
                if source.value.trim_end_matches('/') == "." && self.holds_env_file() {
                    container
                        .copied_secrets
                        .push(Text::new(".env", source.span));
                }
                let names = match exists {
                    true => self.loader.sources.list(&path),
                    false => vec![String::new()],
                };
                self.loader.spend(names.len());
                for name in names {
                    self.own(files, instruction, &paths::join(&destination, &name));
                }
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

    /// Whether the user is to keep a `.env` in the context, and nothing leaves it out of a copy.
    fn holds_env_file(&self) -> bool {
        let sources = &self.loader.sources;
        let has = |name: &str| sources.exists(&paths::join(self.context, name));
        [".env", ".env.example", ".env.sample", ".env.template"]
            .into_iter()
            .any(has)
            && !has(".dockerignore")
            && !has(".containerignore")
    }

    /// `RUN --mount=type=bind`. The files stay for later steps, which are unlikely to look for them.
    fn bind(&self, container: &mut Container, instruction: &Instruction) {
        for fields in instruction
            .flags
            .iter()
            .filter_map(|flag| flag.value.strip_prefix("--mount="))
        {
            let field = |names: &[&str]| {
                fields
                    .split(',')
                    .filter_map(|field| field.split_once('='))
                    .find(|(name, _)| names.contains(name))
                    .map(|(_, value)| value)
            };
            let is_context =
                field(&["from"]).is_none() && field(&["type"]).is_none_or(|kind| kind == "bind");
            if let Some(target) = field(&["target", "dst", "destination"]).filter(|_| is_context) {
                let source = self.source_path(&Text::new(
                    field(&["source", "src"]).unwrap_or("."),
                    instruction.span,
                ));
                container.machine.files.copy_folder(
                    &paths::join(&paths::join("/", &container.working_folder), target),
                    &source,
                );
            }
        }
    }

    /// A Dockerfile that no file gives a context for may be built from the top, or from its folder.
    fn source_path(&self, source: &Text) -> String {
        let (written, sources) = (source.value.trim_start_matches('/'), &self.loader.sources);
        let path = paths::join(self.context, written);
        // A Dockerfile that nothing builds may have any folder above it as its context.
        let own = paths::parent(sources.path(source.span));
        let above = paths::parent(own);
        let others =
            ["", own, above, paths::parent(above)].map(|folder| paths::join(folder, written));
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

/// What a path of another stage may add to `folder`: a file of its name, or a folder's contents.
fn landing_names<'a>(source: &'a str, folder: &str) -> Vec<&'a str> {
    const FOLDERS: &str = ". .. bin sbin out output dist build release scripts tools";
    let name = paths::name(source);
    if name.is_empty() || is_listed(name, FOLDERS) || name.contains(['*', '?', '$']) {
        return vec![FileSystem::SOME_FILES];
    }
    let has_ending = name.rsplit_once('.').is_some_and(|(stem, ending)| {
        !stem.is_empty() && ending.len() > 1 && ending.starts_with(char::is_alphabetic)
    });
    // What goes to a folder of programs under a name of its own is a program.
    match has_ending || folder.ends_with("bin") {
        true => vec![name],
        false => vec![name, FileSystem::SOME_FILES],
    }
}

/// Whether a step that is lent a secret leaves a file behind, or stores a setting or a login.
/// `files` and `events` are the machine's counts before the step.
fn may_keep_secret(step: &Instruction, machine: &Machine, (files, events): (usize, usize)) -> bool {
    let stores = |event: &Event| matches!(event, Event::Run(run) if run.name == "cp" || run.words().any(|word| is_listed(word, "config configure login set")));
    step.flags
        .iter()
        .any(|flag| flag.value.contains("type=secret"))
        && (machine.files.size() > files || machine.trace.events.iter().skip(events).any(stores))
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
