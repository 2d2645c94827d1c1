//! A request's code or command, checked, compiled once, and run any number of times.

use std::collections::BTreeMap;

use fumehood_plan::Ceilings as Amounts;
use fumehood_policy::{Limits, Outcome, Size};

use super::ceilings::{self, Allowance, bytes};
use super::languages::{Commands, Names, Sizes};
use super::paths;
use super::sandboxes::{PYTHON, Sandboxes};
use super::session::{Files, Ran, Role, Session, Step, no_program};
use crate::task::{Dialect, Error, Source, Stage};

/// Linux takes at least this much, with the environment.
const MOST_ARGUMENT_BYTES: usize = 120 << 10;

pub struct Program<'a> {
    sandboxes: &'a Sandboxes,
    /// `None` for a command, which is all in `arguments`.
    code: Option<(Commands<'a>, Names)>,
    arguments: Vec<String>,
    pub files: Files,
    /// The size of each file that the compiler made.
    compiled: Vec<u64>,
    may_be_warm: bool,
    pub cwd: Option<String>,
}

impl<'a> Program<'a> {
    pub fn new(
        sandboxes: &'a Sandboxes,
        source: Source,
        mut arguments: Vec<String>,
        files: Files,
        dialect: Dialect,
    ) -> Result<Self, Error> {
        let (mut files, mut may_be_warm) = (paths::files(files)?, false);
        let code = match source {
            Source::Command(words) => {
                words.first().ok_or_else(no_program)?;
                arguments.splice(..0, words);
                None
            }
            Source::Code {
                language,
                mut code,
                name: asked,
            } => {
                // An editor may have saved one, and javac and the shells take it for code.
                if code.0.starts_with("\u{feff}".as_bytes()) {
                    code.0.drain(.."\u{feff}".len());
                }
                let (name, language) = sandboxes.languages.find(&language, dialect)?;
                // Only a script of the usual name can be a template's fork.
                let asked = asked.filter(|it| name != PYTHON || !language.is_unnamed(it, dialect));
                let names = language.names_for(
                    code.as_text().unwrap_or_default(),
                    asked,
                    dialect,
                    &files,
                )?;
                let others = files
                    .into_iter()
                    .map(|(path, it)| (language.name_of_other(path, dialect), it));
                files = paths::files(
                    others
                        .chain([(names.file.clone(), code)])
                        .chain(language.own_files(dialect)),
                )?;
                may_be_warm =
                    name == PYTHON && names.file == language.file && language.run.0.len() == 2;
                Some((language.commands(dialect, &files), names))
            }
        };
        let program = Self {
            sandboxes,
            code,
            arguments,
            files,
            compiled: Vec::new(),
            may_be_warm,
            cwd: None,
        };
        check_words(&program.step(Allowance::default()).words).map(|()| program)
    }

    pub fn compiler(&self, limits: &Limits) -> Option<Vec<String>> {
        let (commands, names) = self.code.as_ref()?;
        Some((commands.language).expand(commands.compile?, names, self.sizes(limits), &self.files))
    }

    /// The language's command, without the request's arguments.
    fn runner(&self, limits: &Limits) -> Vec<String> {
        let expand = |(commands, names): &(Commands<'_>, Names)| {
            (commands.language).expand(commands.run, names, self.sizes(limits), &self.files)
        };
        self.code.as_ref().map(expand).unwrap_or_default()
    }

    /// Which of the first words are paths from the working folder.
    pub fn own_files(&self, limits: &Limits) -> Vec<bool> {
        let is_own_file = |(place, word): (usize, &String)| {
            word == "." || word.starts_with("./") || (place > 0 && self.files.contains_key(word))
        };
        self.runner(limits)
            .iter()
            .enumerate()
            .map(is_own_file)
            .collect()
    }

    /// Returns the compiler's stage, if there is a compiler. The program can run if that succeeded.
    pub fn compile(
        &mut self,
        session: &mut Session<'_>,
        allowance: Allowance,
    ) -> Result<Option<Stage>, Error> {
        let (Some(words), Some((commands, _))) = (self.compiler(&allowance.limits), &self.code)
        else {
            return Ok(None);
        };
        let ran = session.run(&Step {
            words,
            files: Some(&self.files),
            fetch: &commands.language.keep,
            allowance,
            role: Role::Compiler,
            ..Step::default()
        })?;
        if ran.stage.receipt.outcome.success() {
            if let Some((path, why)) = ran.skipped.first_key_value() {
                return Err(Error::Invalid(format!(
                    "the compiler's {path} cannot be kept: {why}"
                )));
            }
            let is_new = |(path, _): &(&String, _)| !self.files.contains_key(*path);
            self.compiled = Vec::from_iter(
                ran.files
                    .iter()
                    .filter(is_new)
                    .map(|(_, it)| it.0.len() as u64),
            );
            self.files.extend(ran.files);
        }
        Ok(Some(ran.stage))
    }

    pub fn step(&self, allowance: Allowance) -> Step<'_> {
        let (mut words, mut variables) = (self.runner(&allowance.limits), BTreeMap::new());
        if let Some((commands, _)) = &self.code {
            variables = commands.language.variables(self.sizes(&allowance.limits));
            variables.retain(|name, _| !self.sandboxes.policy.env.contains_key(name));
        }
        let own_files = self.own_files(&allowance.limits);
        let is_installed = own_files.first() == Some(&false);
        words.extend(self.arguments.iter().cloned());
        Step {
            words,
            variables,
            cwd: self.cwd.as_deref().map(|folder| (folder, own_files)),
            files: Some(&self.files),
            allowance: allowance.with_room_for(&self.compiled),
            role: Role::Program,
            may_be_warm: self.may_be_warm && self.cwd.is_none(),
            is_installed,
            ..Step::default()
        }
    }

    /// Whether the runtime's last words say that it found no more memory, before the kernel did.
    pub fn has_run_out_of_memory(&self, stage: &Stage) -> bool {
        (self.code.as_ref()).is_some_and(|(it, _)| it.language.says_out_of_memory(&stage.stderr()))
    }

    /// Files that pass the disk limit by themselves would be taken for the program's output. Call it before the compiler.
    pub fn check_room(&self, allowances: &[Allowance]) -> Result<(), Error> {
        let needed = ceilings::on_disk(self.files.values().map(|it| it.0.len() as u64));
        let mut disks = allowances.iter().filter_map(|it| it.limits.disk);
        if let Some(disk) = disks.find(|it| bytes(*it) < needed) {
            return Err(Error::Invalid(format!(
                "the code and the files take {}, in whole blocks, and the disk limit is {disk}",
                Size::Bytes(needed)
            )));
        }
        Ok(())
    }

    /// A folder that cannot be entered would be taken for the program's own failure.
    pub fn check_folder(&self, session: &mut Session<'_>, limits: Limits) -> Result<(), Error> {
        let Some(folder) = &self.cwd else {
            return Ok(());
        };
        let Ran { stage, .. } = session.run(&Step {
            words: vec!["true".into()],
            cwd: Some((folder, Vec::new())),
            files: Some(&self.files),
            allowance: Allowance::by_processor_time(limits, &limits),
            ..Step::default()
        })?;
        match stage.receipt.outcome {
            Outcome::Exited { code: 126 } => Err(Error::Invalid(format!(
                "`cwd` is no folder in the sandbox: {}",
                stage.stderr().trim_end()
            ))),
            _ => Ok(()),
        }
    }

    fn sizes(&self, limits: &Limits) -> Sizes {
        let stack = Amounts::of(&self.sandboxes.policy).stack;
        let inherited = || rustix::process::getrlimit(rustix::process::Resource::Stack).current;
        Sizes {
            memory: limits.memory.map_or(Amounts::ram() / 2, bytes),
            stack: stack.or_else(inherited).unwrap_or(u64::MAX),
        }
    }
}

fn check_words(words: &[String]) -> Result<(), Error> {
    words
        .first()
        .filter(|program| !program.is_empty())
        .ok_or_else(no_program)?;
    if words.iter().any(|word| word.contains('\0')) {
        return Err(Error::Invalid("an argument holds a NUL".into()));
    }
    if words.iter().map(|word| word.len() + 1).sum::<usize>() > MOST_ARGUMENT_BYTES {
        let most = Size::Bytes(MOST_ARGUMENT_BYTES as u64);
        return Err(Error::Invalid(format!(
            "the arguments are longer than {most}: pass a file"
        )));
    }
    Ok(())
}
