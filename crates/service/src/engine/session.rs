//! One task's use of sandboxes, on a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use fumehood_jail::Job;
use fumehood_jail::exec::{Exec, JobFiles};
use fumehood_plan::Program;
use fumehood_policy::{Limits, Receipt, ScanMode};
use fumehood_runtime::job::{self, Finished};
use fumehood_runtime::scan;

use super::pool::{Made, Shape};
use super::printed::{Live, Printed};
use super::sandboxes::Sandboxes;
use crate::task::{Data, Error, Stage};

const MOST_FETCHED_BYTES: u64 = 32 << 20;
const MOST_COMPILED_BYTES: u64 = 256 << 20;
/// A template that takes this long not to fork is stuck, and is replaced.
const STUCK: Duration = Duration::from_secs(9);

pub type Files = BTreeMap<String, Data>;

pub struct Session<'a> {
    pub sandboxes: &'a Sandboxes,
    cancel: BorrowedFd<'a>,
    live: Option<Live>,
    used: Vec<Shape>,
    /// Taken down when the session is dropped, which is after its answer.
    spent: Vec<Made>,
}

/// What one sandbox is to do.
#[derive(Default)]
pub struct Step<'a> {
    pub words: &'a [String],
    pub files: Option<&'a Files>,
    pub stdin: &'a [u8],
    pub fetch: &'a [String],
    pub limits: Limits,
    pub is_the_program: bool,
    pub may_be_warm: bool,
    pub shows_fumehood: bool,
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

    pub fn step(
        &mut self,
        step: &Step<'_>,
    ) -> Result<(Stage, Files, BTreeMap<String, String>), Error> {
        let (program, arguments) = step.words.split_first().ok_or_else(no_program)?;
        let shape = self
            .sandboxes
            .shape(step.limits, program, self.can_be_warm(step));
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
        let mut output = Printed::new(self.live.clone().filter(|_| step.is_the_program));
        let Finished {
            mut receipt,
            files,
            skipped,
        } = match sandbox {
            Ok(made) => {
                let files = step.files.filter(|files| !files.is_empty()).map(|files| {
                    JobFiles::pack(
                        files
                            .iter()
                            .map(|(path, data)| (path.as_str(), data.0.as_slice())),
                    )
                });
                let exec = Exec {
                    words: step.words.iter().map(Into::into).collect(),
                    timeout: step.limits.timeout.map(|time| time.0),
                    files: files.transpose().map_err(failed)?,
                    fetch: step.fetch.into(),
                    ..Exec::default()
                };
                let most = if step.is_the_program {
                    MOST_FETCHED_BYTES
                } else {
                    MOST_COMPILED_BYTES
                };
                let on_output = |is_error, bytes: &[u8]| output.add(is_error, bytes, false);
                let finished = job::run(
                    &made.sandbox,
                    exec,
                    step.stdin,
                    most,
                    self.cancel,
                    on_output,
                );
                self.spent.push(made);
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

pub fn no_program() -> Error {
    Error::Invalid("a command needs a program".into())
}
