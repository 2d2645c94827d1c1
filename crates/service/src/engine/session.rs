//! One task's use of sandboxes, on a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use fumehood::internal::{Delivery, Finished, Job, Sandbox, scan_delivered, scan_refusal};
use fumehood_policy::{Limits, Receipt, ScanMode};

use super::pool::Shape;
use super::printed::Printed;
use super::{Engine, Live};
use crate::task::{Data, Error, Stage};

const MOST_FETCHED_BYTES: u64 = 32 << 20;
const MOST_COMPILED_BYTES: u64 = 256 << 20;
/// A template that takes this long not to fork is stuck, and is replaced.
const STUCK: Duration = Duration::from_secs(9);

pub type Files = BTreeMap<String, Data>;

pub struct Session<'a> {
    pub engine: &'a Engine,
    cancel: BorrowedFd<'a>,
    live: Option<Live>,
    used: Vec<Shape>,
    /// Taken down when the session is dropped, which is after its answer.
    spent: Vec<Sandbox>,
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

    pub fn step(
        &mut self,
        step: &Step<'_>,
    ) -> Result<(Stage, Files, BTreeMap<String, String>), Error> {
        let (program, arguments) = step.words.split_first().ok_or_else(no_program)?;
        let shape = self
            .engine
            .shape(step.limits, program, self.can_be_warm(step));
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

pub fn no_program() -> Error {
    Error::Invalid("a command needs a program".into())
}
