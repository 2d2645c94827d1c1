//! One task's use of sandboxes, on a thread of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use fumehood_jail::Job;
use fumehood_jail::exec::{Exec, JobFiles};
use fumehood_plan::Program;
use fumehood_policy::{Control, Outcome, Receipt, ScanMode, Time};
use fumehood_runtime::job::{self, Finished};
use fumehood_runtime::scan;
use fumehood_sys::files::is_readable;
use rustix::process::Signal;

use super::ceilings::Allowance;
use super::pool::{Made, Shape};
use super::printed::{Live, Printed};
use super::python::{self, Buffering};
use super::sandboxes::Sandboxes;
use super::witness::{self, Claim};
use crate::task::{Data, Error, Stage};

/// For a step that fails through no fault of its own.
const TRIES: usize = 3;
const MOST_FETCHED_BYTES: u64 = 32 << 20;
const MOST_COMPILED_BYTES: u64 = 256 << 20;
/// A template that takes this long not to fork is stuck, and is replaced.
const STUCK: Duration = Duration::from_secs(9);

pub type Files = BTreeMap<String, Data>;

pub struct Session<'a> {
    pub sandboxes: &'a Sandboxes,
    cancel: BorrowedFd<'a>,
    live: Option<Live>,
    /// Whether the result will be scored, so that no failure of the server's may pass for one.
    pub is_judging: bool,
    used: Vec<Shape>,
    /// Taken down when the session is dropped, which is after its answer.
    spent: Vec<Made>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// One of the engine's own commands.
    #[default]
    Own,
    Compiler,
    Program,
    /// A program or a checker, which is likely to be run again at once.
    Case,
}

/// What one sandbox is to do.
#[derive(Default)]
pub struct Step<'a> {
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Where to start, and which of the first words are paths from the working folder.
    pub cwd: Option<(&'a str, Vec<bool>)>,
    pub files: Option<&'a Files>,
    pub stdin: &'a [u8],
    pub fetch: &'a [String],
    pub allowance: Allowance,
    pub role: Role,
    pub buffering: Buffering,
    /// For Python to run before the script.
    pub prelude: Option<&'a str>,
    pub may_be_warm: bool,
    /// Whether the server chose the program, and so is to blame if it cannot be started.
    pub is_installed: bool,
    pub shows_fumehood: bool,
}

pub struct Ran {
    pub stage: Stage,
    /// A case's, as it was printed.
    pub stdout: Vec<u8>,
    pub files: Files,
    pub skipped: BTreeMap<String, String>,
    is_lost: bool,
    /// Whether a witness has shown that the machine had enough processor time for it.
    had_its_chance: bool,
}

fn has_reached_the_backstop(step: &Step<'_>, receipt: &Receipt) -> bool {
    let is_late = |most: Time| u128::from(receipt.usage.wall_ms) >= most.0.as_millis();
    matches!(
        receipt.outcome,
        Outcome::Limit {
            limit: Control::Time
        }
    ) && step.allowance.has_backstop
        && step.allowance.limits.timeout.is_some_and(is_late)
}

fn failed(error: io::Error) -> Error {
    Error::Failed(format!("the sandbox could not be run: {error}"))
}

impl<'a> Session<'a> {
    pub fn new(sandboxes: &'a Sandboxes, cancel: BorrowedFd<'a>, live: Option<Live>) -> Self {
        Self {
            sandboxes,
            cancel,
            live,
            is_judging: false,
            used: Vec::new(),
            spent: Vec::new(),
        }
    }

    /// Takes down at once those that another job could be waiting for.
    fn free_templates(&mut self) {
        self.spent.retain(|made| !made.holds_a_template());
    }

    pub fn replace_sandboxes(&mut self) {
        self.free_templates();
        let made = self
            .used
            .drain(..)
            .map(|shape| self.sandboxes.make_ahead(shape));
        self.spent.extend(made.flatten());
        self.free_templates();
    }

    /// For another thread of the same task.
    pub fn sibling(&self) -> Self {
        Self {
            is_judging: self.is_judging,
            ..Self::new(self.sandboxes, self.cancel, None)
        }
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// Call it between cases. The last sandbox is left to take itself down meanwhile.
    pub fn tidy(&mut self) {
        self.replace_sandboxes();
        self.spent.drain(..self.spent.len().saturating_sub(1));
    }

    pub fn run(&mut self, step: &Step<'_>) -> Result<Ran, Error> {
        let mut failure = Error::Unavailable("the job was cancelled".into());
        let mut claim = None;
        for _ in 0..TRIES {
            if is_readable(self.cancel) {
                break;
            }
            let ran = match self.attempt(step, claim) {
                Err(error @ Error::Failed(_)) if self.is_judging => {
                    failure = error;
                    continue;
                }
                ran => ran?,
            };
            match self.own_failure(step, &ran) {
                Some(why) => {
                    failure = Error::Unavailable(format!("the job could not be run: {why}"))
                }
                None => return refuse_to_score(step, ran),
            }
            // A witness takes processor time, so only a step that was this slow has one.
            if has_reached_the_backstop(step, &ran.stage.receipt) {
                claim = step.allowance.claim();
            }
        }
        Err(failure)
    }

    /// What went wrong on the server's side, if another try is both safe and needed.
    fn own_failure(&self, step: &Step<'_>, ran: &Ran) -> Option<String> {
        let receipt = &ran.stage.receipt;
        let could_not_start = || {
            let mut denials = receipt.denials.iter();
            denials.any(|it| it.operation == "execute" && step.words.first() == Some(&it.target))
        };
        Some(match &receipt.outcome {
            // Nothing has run. What spoilt this sandbox while it waited has spoilt the others too.
            Outcome::Refused { reason } if ran.is_lost => {
                self.sandboxes.pool.clear();
                reason.clone()
            }
            _ if !self.is_judging => return None,
            Outcome::Refused { reason }
                if receipt.controls.is_empty() && receipt.scan.is_none() =>
            {
                reason.clone()
            }
            Outcome::Signaled { .. } if ran.is_lost => "its sandbox was killed from outside".into(),
            Outcome::Exited { code: 126 | 127 }
                if (step.is_installed || step.role == Role::Compiler) && could_not_start() =>
            {
                format!("{} does not start", step.words.first()?)
            }
            _ if has_reached_the_backstop(step, receipt) && !ran.had_its_chance => {
                "the machine is too busy".into()
            }
            Outcome::Limit {
                limit: Control::Memory,
            } if ran.is_lost => "the machine is short of memory".into(),
            _ => return None,
        })
    }

    fn attempt(&mut self, step: &Step<'_>, claim: Option<Claim>) -> Result<Ran, Error> {
        let (program, arguments) = step.words.split_first().ok_or_else(no_program)?;
        let is_the_servers = step.shows_fumehood || self.sandboxes.languages.have_program(program);
        let shown = is_the_servers.then_some(program.as_str());
        let shape = (self.sandboxes).shape(step.allowance.limits, shown, self.can_be_warm(step));
        let policy = &self.sandboxes.policy;
        let is_scanned = policy.scan != ScanMode::Off && !step.shows_fumehood;
        let scan = step.files.filter(|_| is_scanned).map(|files| {
            let job = Job {
                arguments: arguments.iter().map(Into::into).collect(),
                program: Program::Command(program.into()),
                policy: policy.clone(),
            };
            scan::of_delivered(&job, |path| files.get(path).map(|data| data.0.as_slice()))
        });
        let sandbox = match scan
            .as_ref()
            .and_then(|scan| scan::refusal(policy, Some(scan)))
        {
            Some(refusal) => Err(refusal),
            None => self.confirmed_sandbox(shape, step).map_err(failed)?,
        };
        let mut output = Printed::new(self.live.clone().filter(|_| step.role == Role::Program));
        let mut stdout = Vec::new();
        let (mut finished, had_its_chance) = match sandbox {
            Ok(made) => {
                if step.role == Role::Case && !made.holds_a_template() {
                    // The next is built while this one runs.
                    self.replace_sandboxes();
                }
                let exec = self.exec(step, made.lease.is_some()).map_err(failed)?;
                let most = match step.role {
                    Role::Compiler => MOST_COMPILED_BYTES,
                    _ => MOST_FETCHED_BYTES,
                };
                let on_output = |is_error: bool, bytes: &[u8]| {
                    if step.role == Role::Case && !is_error {
                        stdout.extend_from_slice(bytes);
                    }
                    output.add(is_error, bytes, false);
                };
                let (finished, is_proved) = witness::beside(claim, || {
                    job::run(
                        &made.sandbox,
                        exec,
                        step.stdin,
                        most,
                        self.cancel,
                        on_output,
                    )
                });
                self.spent.push(made);
                (finished.map_err(failed)?, is_proved)
            }
            Err(receipt) => {
                let refused = Finished {
                    receipt,
                    is_lost: false,
                    files: BTreeMap::new(),
                    skipped: BTreeMap::new(),
                };
                (refused, false)
            }
        };
        finished.receipt.scan = scan;
        let files = finished
            .files
            .into_iter()
            .map(|(path, bytes)| (path, Data(bytes)));
        Ok(Ran {
            stage: Stage {
                output: output.finish(),
                receipt: finished.receipt,
            },
            stdout,
            files: files.collect(),
            skipped: finished.skipped,
            is_lost: finished.is_lost,
            had_its_chance,
        })
    }

    fn exec(&self, step: &Step<'_>, is_warm: bool) -> io::Result<Exec> {
        let (policy, limits) = (&self.sandboxes.policy, &step.allowance.limits);
        let is_python =
            is_warm || (step.role != Role::Own && python::takes_start_file(&step.words, limits));
        let is_cold_python = is_python && !is_warm;
        let mut variables = match is_python {
            true => python::settings(step.buffering, step.prelude),
            false => Vec::from_iter(python::for_descendants(policy, step.buffering)),
        };
        variables.extend(is_cold_python.then(|| python::search_path(policy)));
        let variables = (variables.into_iter()).chain(
            step.variables
                .iter()
                .map(|(name, value)| (name.as_str(), value.into())),
        );
        let files = step
            .files
            .into_iter()
            .flatten()
            .map(|(path, data)| (path.as_str(), data.0.as_slice()));
        let mut files = files
            .chain(is_cold_python.then_some(python::START_FILE))
            .peekable();
        // Init fetches files only after a command that it has seen end.
        let for_fetching =
            (step.role == Role::Program && !step.fetch.is_empty()).then_some(Signal::KILL.as_raw());
        Ok(Exec {
            words: words_of(step, is_cold_python),
            variables: variables
                .map(|(name, value)| (name.into(), Some(value)))
                .collect(),
            timeout: limits.timeout.map(|time| time.0),
            idle_timeout: step.allowance.idle,
            stop_signal: is_python.then_some(python::FLUSH_SIGNAL).or(for_fetching),
            files: (files.peek().is_some())
                .then(|| JobFiles::pack(files))
                .transpose()?,
            fetch: step.fetch.into(),
            is_served: true,
            ..Exec::default()
        })
    }

    /// A cold Python would import the job's own `random.py`, and not the library's.
    fn can_be_warm(&self, step: &Step<'_>) -> bool {
        let Some(template) = self.sandboxes.templates.any().filter(|_| step.may_be_warm) else {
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
    ) -> io::Result<Result<Made, Receipt>> {
        let mut policy = self.sandboxes.policy_for(&shape);
        if step.shows_fumehood {
            policy.read.push(std::env::current_exe()?);
        } else if step.files.is_some() {
            self.used.push(shape.clone());
        }
        let (sandboxes, started) = (self.sandboxes, Instant::now());
        let mut waiting = sandboxes.pool.take(&shape, &mut self.spent);
        // Jobs are coming faster than one sandbox can be built, so one more is kept under way.
        if waiting
            .as_ref()
            .is_some_and(|made| !made.sandbox.has_answered())
            && sandboxes.pool.has_room()
        {
            self.used.push(shape.clone());
        }
        for is_new in [false, true] {
            self.free_templates();
            let lease = (is_new && shape.is_warm)
                .then(|| sandboxes.lease())
                .flatten();
            let new = || sandboxes.make(policy.clone(), &shape, Some(lease?)).ok();
            let Some(made) = waiting.take().or_else(new) else {
                continue;
            };
            if matches!(made.sandbox.await_confirmation(), Ok(Ok(_))) {
                return Ok(Ok(made));
            }
            let stuck = made.lease.as_ref().filter(|_| started.elapsed() > STUCK);
            let is_stuck = stuck.inspect(|lease| lease.template.stop()).is_some();
            self.spent.push(made);
            if is_stuck {
                break;
            }
        }
        let cold = sandboxes.make(policy, &shape, None)?;
        let confirmed = cold.sandbox.await_confirmation()?;
        Ok(confirmed.map(|_| cold).map_err(|refusal| *refusal))
    }
}

/// Only the sandbox knows its working folder's path, so a shell in it moves to another folder. The
/// script holds no text from the request.
fn words_of(step: &Step<'_>, is_cold_python: bool) -> Vec<OsString> {
    let words = step.words.iter().map(OsString::from);
    let Some((folder, own_files)) = &step.cwd else {
        return words.collect();
    };
    let (mut noting, mut noted) = (String::new(), String::new());
    for (place, is_own) in own_files.iter().enumerate() {
        let start = if *is_own { "$here/" } else { "" };
        noting += &format!(r#"word{place}="{start}$1"; shift; "#);
        noted += &format!(r#""$word{place}" "#);
    }
    if is_cold_python {
        noting += r#"PYTHONPATH="$here/$PYTHONPATH"; "#;
    }
    let script = format!(r#"here=$PWD; cd -- "$1" || exit 126; shift; {noting}exec {noted}"$@""#);
    ["sh", "-c", &script, "cwd", folder]
        .map(OsString::from)
        .into_iter()
        .chain(words)
        .collect()
}

/// A step that never started has no verdict.
fn refuse_to_score(step: &Step<'_>, ran: Ran) -> Result<Ran, Error> {
    match &ran.stage.receipt.outcome {
        Outcome::Refused { reason } if step.role == Role::Case || step.allowance.idle.is_some() => {
            Err(Error::Invalid(reason.clone()))
        }
        _ => Ok(ran),
    }
}

pub fn no_program() -> Error {
    Error::Invalid("a command needs a program".into())
}
