//! One task's use of an engine, on a thread of its own: from its checks to its last sandbox.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use fumehood::internal::{Delivery, Finished, Job, Sandbox, scan_delivered, scan_refusal};
use fumehood_policy::{LimitChanges, Limits, Policy, Receipt, ScanMode};

use super::languages::Language;
use super::pool::Shape;
use super::printed::Printed;
use super::{Engine, Live, PYTHON, paths, version};
use crate::task::{Data, Done, Error, Runtime, Source, Stage, Stages, Task};

const MOST_FETCHED_BYTES: u64 = 32 << 20;
const MOST_COMPILED_BYTES: u64 = 256 << 20;
/// Linux takes at least this much, with the environment.
const MOST_ARGUMENT_BYTES: usize = 120 << 10;
/// A template that takes this long not to fork is stuck, and is replaced.
const STUCK: Duration = Duration::from_secs(9);

type Files = BTreeMap<String, Data>;

pub struct Session<'a> {
    engine: &'a Engine,
    cancel: BorrowedFd<'a>,
    live: Option<Live>,
    used: Vec<Shape>,
    /// Taken down when the session is dropped, which is after its answer.
    spent: Vec<Sandbox>,
}

/// What one sandbox is to do.
#[derive(Default)]
struct Step<'a> {
    words: &'a [String],
    files: Option<&'a Files>,
    stdin: &'a [u8],
    fetch: &'a [String],
    limits: Limits,
    is_the_program: bool,
    may_be_warm: bool,
    shows_fumehood: bool,
}

fn failed(error: io::Error) -> Error {
    Error::Failed(format!("the sandbox could not be run: {error}"))
}

impl<'a> Session<'a> {
    pub fn new(engine: &'a Engine, cancel: BorrowedFd<'a>, live: Option<Live>) -> Self {
        Self {
            engine,
            cancel,
            live,
            used: Vec::new(),
            spent: Vec::new(),
        }
    }

    pub fn replace_sandboxes(&mut self) {
        let made = self
            .used
            .drain(..)
            .map(|shape| self.engine.make_ahead(shape));
        self.spent.extend(made.flatten());
    }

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
                let (name, language) = self.engine.languages.find(&language)?;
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
        let mut limits = self.engine.policy.limits;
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
        let installed = self.engine.languages.installed();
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
                    let fumehood_policy::Outcome::Exited { code } = stage.receipt.outcome else {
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
            limits: self.engine.policy.limits,
            ..Step::default()
        };
        self.step(&step).map(|(stage, ..)| stage)
    }

    fn step(&mut self, step: &Step<'_>) -> Result<(Stage, Files, BTreeMap<String, String>), Error> {
        let (program, arguments) = step.words.split_first().ok_or_else(no_program)?;
        let shape = Engine::shape(step.limits, program, self.can_be_warm(step));
        let policy = &self.engine.policy;
        let is_scanned = policy.scan != ScanMode::Off && !step.shows_fumehood;
        let scan = step.files.filter(|_| is_scanned).map(|files| {
            let job = Job {
                arguments: arguments.iter().map(Into::into).collect(),
                ..self.engine.job(&shape)
            };
            scan_delivered(&job, |path| files.get(path).map(|data| data.0.as_slice()))
        });
        let sandbox = match scan
            .as_ref()
            .and_then(|scan| scan_refusal(policy, Some(scan)))
        {
            Some(refusal) => Err(refusal),
            None => self.confirmed_sandbox(shape, step).map_err(failed)?,
        };
        let mut output = Printed::new(self.live.clone().filter(|_| step.is_the_program));
        let Finished {
            mut receipt,
            files,
            skipped,
        } = match sandbox {
            Ok(mut sandbox) => {
                let files = step.files.into_iter().flatten();
                let delivery = Delivery {
                    arguments,
                    files: files
                        .map(|(path, data)| (path.as_str(), data.0.as_slice()))
                        .collect(),
                    stdin: step.stdin,
                    timeout: step.limits.timeout.map(|time| time.0),
                    fetch: step.fetch,
                    most_fetched_bytes: if step.is_the_program {
                        MOST_FETCHED_BYTES
                    } else {
                        MOST_COMPILED_BYTES
                    },
                };
                let finished = sandbox.run(&delivery, self.cancel, |is_error, bytes| {
                    output.add(is_error, bytes, false)
                });
                self.spent.push(sandbox);
                finished.map_err(failed)?
            }
            Err(receipt) => Finished {
                receipt,
                files: BTreeMap::new(),
                skipped: BTreeMap::new(),
            },
        };
        receipt.scan = scan;
        let files = files.into_iter().map(|(path, bytes)| (path, Data(bytes)));
        Ok((
            Stage {
                output: output.finish(),
                receipt,
            },
            files.collect(),
            skipped,
        ))
    }

    /// A cold Python would import the job's own `random.py`, and not the library's.
    fn can_be_warm(&self, step: &Step<'_>) -> bool {
        let Some(template) = self.engine.warm.template().filter(|_| step.may_be_warm) else {
            return false;
        };
        let mut paths = step.files.into_iter().flat_map(Files::keys);
        !paths.any(|path| {
            let (module, rest) = path.split_at(path.find(['.', '/']).unwrap_or_default());
            let is_code = [".py", ".pyc", ".so"].iter().any(|end| rest.ends_with(end));
            is_code && template.has_imported(module)
        })
    }

    /// One made ahead, or else a new one. A warm one that is not confirmed gives way to a cold one.
    fn confirmed_sandbox(
        &mut self,
        shape: Shape,
        step: &Step<'_>,
    ) -> io::Result<Result<Sandbox, Receipt>> {
        let mut job = self.engine.job(&shape);
        if step.shows_fumehood {
            job.policy.read.push(std::env::current_exe()?);
        } else if step.files.is_some() {
            self.used.push(shape.clone());
        }
        let (engine, started) = (self.engine, Instant::now());
        let waiting = engine.pool.take(&shape, &mut self.spent);
        let warm = std::iter::once_with(|| shape.is_warm.then(|| engine.make(&job, true).ok()));
        for sandbox in waiting.into_iter().chain(warm.flatten().flatten()) {
            if matches!(sandbox.await_confirmation(), Ok(None)) {
                return Ok(Ok(sandbox));
            }
            self.spent.push(sandbox);
            if shape.is_warm && started.elapsed() > STUCK {
                engine.warm.template().inspect(|template| template.stop());
                break;
            }
        }
        let cold = engine.make(&job, false)?;
        Ok(cold.await_confirmation()?.map_or(Ok(cold), Err))
    }
}

fn no_program() -> Error {
    Error::Invalid("a command needs a program".into())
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
        let most = fumehood_policy::Size::Bytes(MOST_ARGUMENT_BYTES as u64);
        return Err(Error::Invalid(format!(
            "the arguments are longer than {most}: pass a file"
        )));
    }
    Ok(())
}
