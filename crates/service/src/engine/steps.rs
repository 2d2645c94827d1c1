//! Checks a task against the ceiling, and turns it into its steps: a version, a compiler, a program.

use fumehood_policy::{LimitChanges, Limits, Outcome, Policy, Size};

use super::languages::Language;
use super::sandboxes::PYTHON;
use super::session::{Files, Session, Step, no_program};
use super::{paths, version};
use crate::task::{Done, Error, Runtime, Source, Stage, Stages, Task};

/// Linux takes at least this much, with the environment.
const MOST_ARGUMENT_BYTES: usize = 120 << 10;

impl Session<'_> {
    pub fn perform(&mut self, task: Task) -> Result<Done, Error> {
        let limits = self.tighten(task.limits, task.is_lenient)?;
        let compile_limits = self.tighten(task.compile_limits, task.is_lenient)?;
        let fetch = paths::patterns(&task.fetch)?;
        let (mut runtime, mut compiler, mut may_be_warm) = (None, None, false);
        let (mut files, mut words) = match task.source {
            Source::Command(words) => (paths::files(task.files)?, words),
            Source::Code {
                language,
                code,
                name: asked,
            } => {
                let (name, language) = self.sandboxes.languages.find(&language)?;
                runtime = task
                    .version
                    .map(|range| self.runtime_in(&range, name, language))
                    .transpose()?;
                let file = language.file_for(code.as_text().unwrap_or_default(), asked.as_deref());
                let file = paths::relative(&file)?;
                let files = paths::files(task.files.into_iter().chain([(file.clone(), code)]))?;
                let expand = |words| language.expand(words, &file, files.keys());
                compiler = language
                    .compile
                    .as_ref()
                    .map(|words| (expand(words), &language.keep));
                let words = expand(&language.run);
                may_be_warm =
                    name == PYTHON && words.get(1..) == Some(std::slice::from_ref(&language.file));
                (files, words)
            }
        };
        words.extend(task.args);
        check_words(&words)?;

        let mut compile = None;
        if let Some((words, keep)) = compiler {
            let step = Step {
                words: &words,
                files: Some(&files),
                fetch: keep,
                limits: compile_limits,
                ..Step::default()
            };
            let (stage, made, skipped) = self.step(&step)?;
            if !stage.receipt.outcome.success() {
                return Ok(Done {
                    stages: Stages::NotCompiled(stage),
                    files: Files::new(),
                    skipped,
                    runtime,
                });
            }
            if let Some((path, why)) = skipped.first_key_value() {
                return Err(Error::Invalid(format!(
                    "the compiler's {path} cannot be kept: {why}"
                )));
            }
            files.extend(made);
            compile = Some(stage.into());
        }
        let (run, files, skipped) = self.step(&Step {
            words: &words,
            files: Some(&files),
            stdin: &task.stdin.0,
            fetch: &fetch,
            limits,
            is_the_program: true,
            may_be_warm,
            shows_fumehood: task.shows_fumehood,
        })?;
        Ok(Done {
            stages: Stages::Ran { compile, run },
            files,
            skipped,
            runtime,
        })
    }

    fn tighten(&self, changes: LimitChanges, is_lenient: bool) -> Result<Limits, Error> {
        let machine = rustix::system::sysinfo();
        let mut limits = self.sandboxes.policy.limits;
        let kept = limits.tighten(
            changes,
            machine.totalram.saturating_mul(machine.mem_unit.into()),
        );
        if !kept.is_empty() && !is_lenient {
            return Err(Error::Invalid(format!(
                "a request can only lower this server's limits: {}",
                kept.join(", ")
            )));
        }
        let checked = Policy {
            limits,
            ..Policy::clean()
        }
        .check();
        checked
            .map(|()| limits)
            .map_err(|error| Error::Invalid(error.to_string()))
    }

    pub fn runtimes(&mut self) -> Result<Vec<Runtime>, Error> {
        let installed = self.sandboxes.languages.installed();
        let each = installed.map(
            |(name, language)| match self.runtime_in("*", name, language) {
                Err(Error::Invalid(_)) => None,
                found => Some(found),
            },
        );
        each.flatten().collect()
    }

    fn runtime_in(
        &mut self,
        range: &str,
        name: &str,
        language: &Language,
    ) -> Result<Runtime, Error> {
        if language.found_version.get().is_none() {
            let found = match &language.version {
                Some(words) => {
                    let stage = self.command(&words.0)?;
                    // A run that was cut short, as when its client left, says nothing of the language.
                    let Outcome::Exited { code } = stage.receipt.outcome else {
                        return Err(Error::Invalid(format!("{name} did not tell its version")));
                    };
                    version::printed_in(&stage.text(|_| true)).filter(|_| code == 0)
                }
                None => Some(semver::Version::new(0, 0, 0)),
            };
            let _ = language.found_version.set(found);
        }
        match language.found_version.get().and_then(Option::as_ref) {
            Some(found) if version::is_in(found, range) => Ok(Runtime {
                language: name.into(),
                version: found.to_string(),
                aliases: language.aliases.clone(),
            }),
            Some(found) => Err(Error::Invalid(format!(
                "{name} is at {found} here: ask for that, or for \"*\""
            ))),
            None => Err(Error::Invalid(format!(
                "{name} is installed, but does not run"
            ))),
        }
    }

    /// For the engine's own commands, which are neither scanned nor expected again.
    pub fn command(&mut self, words: &[String]) -> Result<Stage, Error> {
        let step = Step {
            words,
            limits: self.sandboxes.policy.limits,
            ..Step::default()
        };
        self.step(&step).map(|(stage, ..)| stage)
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
