//! Checks a task against the ceiling, and turns it into its steps: a version, a compiler, a program.

use fumehood_policy::{Limits, Outcome};

use super::ceilings::{Allowance, bytes, lower};
use super::judge::{self, Judge};
use super::languages::Language;
use super::program::Program;
use super::python::Buffering;
use super::session::{Session, Step};
use super::{paths, version};
use crate::compare::Comparison;
use crate::slots::Slot;
use crate::task::{
    Dialect, Done, Error, Graded, Grading, Runtime, Source, Stage, Stages, Task, Verdict,
};

/// An answer that no program may print would be taken for the program's fault.
fn check_answers(grading: &Grading, allowances: &[Allowance]) -> Result<(), Error> {
    // A shorter text could satisfy these.
    if grading.checker.is_some() || matches!(grading.compare, Comparison::Float) {
        return Ok(());
    }
    for (place, (case, allowance)) in grading.cases.iter().zip(allowances).enumerate() {
        let Some((expected, most)) = case.expected.as_ref().zip(allowance.limits.output) else {
            continue;
        };
        let needed = expected.0.iter().filter(|it| it.is_ascii_graphic());
        if expected.0.len() as u64 > bytes(most) && needed.count() as u64 > bytes(most) {
            return Err(Error::Invalid(format!(
                "the answer of `cases[{place}]` is longer than its output limit of {most}"
            )));
        }
    }
    Ok(())
}

impl Session<'_> {
    pub fn perform(&mut self, mut task: Task, slot: &Slot) -> Result<Done, Error> {
        self.is_judging = task.dialect != Dialect::Native;
        if let Some(grading) = task.grading.take() {
            return self.grade(task, &grading, slot);
        }
        let ceilings = self.sandboxes.ceilings.of(&task.client);
        let limits = lower(ceilings.program, task.limits, task.is_lenient)?;
        let compile_limits = lower(ceilings.compiler, task.compile_limits, task.is_lenient)?;
        let fetch = paths::patterns(&task.fetch)?;
        let runtime = match (&task.source, &task.version) {
            (Source::Code { language, .. }, Some(range)) => {
                let found = self.sandboxes.languages.find(language, task.dialect);
                let found =
                    found.and_then(|(name, language)| self.runtime_in(range, name, language));
                Some(found.map_err(|error| match error {
                    // Only Piston's clients name a version, and some look for these words.
                    Error::Invalid(why) => Error::Invalid(format!(
                        "{language:.100}-{range:.100} runtime is unknown: {why}"
                    )),
                    other => other,
                })?)
            }
            _ => None,
        };
        let mut program = Program::new(
            self.sandboxes,
            task.source,
            task.args,
            task.files,
            task.dialect,
        )?;
        program.cwd = self.folder(task.cwd)?;
        let compile = match program.compile(self, Allowance::by_the_clock(compile_limits))? {
            Some(stage) if !stage.receipt.outcome.success() => {
                return Ok(Done {
                    runtime,
                    ..Done::new(Stages::NotCompiled(stage))
                });
            }
            stage => stage.map(Box::new),
        };
        let ran = self.run(&Step {
            stdin: &task.stdin.0,
            fetch: &fetch,
            buffering: if self.is_live() {
                Buffering::Never
            } else {
                Buffering::OnceBusy
            },
            prelude: task.prelude,
            shows_fumehood: task.shows_fumehood,
            ..program.step(Allowance::by_the_clock(limits))
        })?;
        if matches!(ran.stage.receipt.outcome, Outcome::Exited { code: 126 }) {
            program.check_folder(self, ceilings.program)?;
        }
        Ok(Done {
            files: ran.files,
            skipped: ran.skipped,
            runtime,
            ..Done::new(Stages::Ran {
                compile,
                run: ran.stage,
            })
        })
    }

    fn grade(&mut self, task: Task, grading: &Grading, slot: &Slot) -> Result<Done, Error> {
        let policy = &self.sandboxes.policy;
        let has_network = policy.network.needs_gate() || !policy.network.sockets.is_empty();
        if policy.workspace.is_some() || !policy.write.is_empty() || has_network {
            let why = "`cases` needs a server with no writable grant, network or socket, through which one case could reach the next";
            return Err(Error::Invalid(why.into()));
        }
        let ceilings = self.sandboxes.ceilings.of(&task.client);
        let allow = |ceiling, asked| Allowance::by_processor_time(asked, ceiling);
        let common = lower(ceilings.program, task.limits, false)?;
        let allowances = grading.cases.iter().map(|case| {
            // A case may have more than the request gives the others.
            lower(ceilings.program, case.limits, false)?;
            let mut limits = common;
            limits.apply(case.limits);
            Ok(allow(&ceilings.program, limits))
        });
        let allowances = allowances.collect::<Result<Vec<_>, Error>>()?;
        check_answers(grading, &allowances)?;
        let for_compiler = allow(
            &ceilings.compiler,
            lower(ceilings.compiler, task.compile_limits, false)?,
        );
        let mut program = Program::new(
            self.sandboxes,
            task.source,
            task.args,
            task.files,
            task.dialect,
        )?;
        program.cwd = self.folder(task.cwd)?;
        program.check_room(&allowances)?;
        program.check_folder(self, ceilings.program)?;

        let mut checker = None;
        if let Some(given) = grading.checker.clone() {
            let source = Source::Code {
                language: given.language,
                code: given.code.into(),
                name: None,
            };
            let arguments = judge::checkers_arguments();
            let mut own =
                Program::new(self.sandboxes, source, arguments, given.files, task.dialect)?;
            let compiled = own.compile(self, allow(&ceilings.compiler, ceilings.compiler))?;
            if let Some(stage) = compiled.filter(|it| !it.receipt.outcome.success()) {
                let said: String = stage.text(|_| true).chars().take(4000).collect();
                return Err(Error::Invalid(format!(
                    "the checker does not compile: {said}"
                )));
            }
            checker = Some(own);
        }
        let compile = match program.compile(self, for_compiler)? {
            Some(stage) if !stage.receipt.outcome.success() => {
                let cases = Vec::from_iter(grading.cases.iter().map(|_| Graded::default()));
                return Ok(Done {
                    cases,
                    ..Done::new(Stages::NotCompiled(stage))
                });
            }
            stage => stage.map(Box::new),
        };
        let judge = Judge {
            grading,
            program: &program,
            allowances: &allowances,
            checker: checker
                .as_ref()
                .map(|it| (it, allow(&ceilings.program, ceilings.program))),
        };
        let cases = judge.grade(self, slot)?;
        let decisive = cases
            .iter()
            .find(|it| it.verdict != Verdict::Accepted)
            .or(cases.last());
        let run = decisive.and_then(|it| it.stage.clone());
        let run = run.ok_or_else(|| Error::Invalid("`cases` is empty".into()))?;
        Ok(Done {
            cases,
            ..Done::new(Stages::Ran { compile, run })
        })
    }

    /// A relative one starts at the workspace, if there is one.
    fn folder(&self, cwd: Option<String>) -> Result<Option<String>, Error> {
        let Some(cwd) = cwd else { return Ok(None) };
        if cwd.contains('\0') || cwd.len() > 4096 {
            return Err(Error::Invalid("`cwd` is no folder's name".into()));
        }
        let workspace = self.sandboxes.policy.workspace.as_ref();
        let base = workspace
            .and_then(|it| it.canonicalize().ok())
            .unwrap_or(".".into());
        Ok(Some(base.join(cwd).to_string_lossy().into()))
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
                    let stage = self.command(&words.0, self.sandboxes.ceilings.compiler)?;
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
    pub fn command(&mut self, words: &[String], limits: Limits) -> Result<Stage, Error> {
        let step = Step {
            words: words.into(),
            allowance: Allowance::by_the_clock(limits),
            ..Step::default()
        };
        self.run(&step).map(|ran| ran.stage)
    }
}
