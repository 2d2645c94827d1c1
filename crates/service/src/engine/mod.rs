//! Runs tasks in this process's own sandboxes, a fixed number at a time.

mod languages;
mod paths;
mod pool;
mod printed;
mod session;
mod steps;
mod version;
mod warm;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use fumehood::internal::{Job, Nursery, Program, Sandbox};
use fumehood_policy::{Backend, Limits, Outcome, Policy, Receipt, Size};
use tokio::sync::{RwLock, Semaphore, mpsc, oneshot};

use crate::Log;
use crate::task::{Chunk, Done, Error, Runtime, Task};
pub use languages::Languages;
use pool::{Pool, Shape};
use session::Session;
use warm::Warm;

pub const MAX_JOBS: usize = 1024;
/// Output is held in memory, so it has a limit even if the policy sets none.
const OUTPUT: Size = Size::mebibytes(16);
/// The one language that has a template.
const PYTHON: &str = "python";

/// Receives a program's output as it comes. The output limit bounds what can pile up in it.
pub type Live = mpsc::UnboundedSender<Chunk>;

pub struct Settings {
    /// The ceiling.
    pub policy: Policy,
    pub languages: Languages,
    /// How many run at once.
    pub jobs: usize,
    pub is_warm: bool,
    pub preload: Vec<String>,
}

pub struct Engine {
    pub policy: Policy,
    pub languages: Languages,
    pub jobs: usize,
    slots: Arc<Semaphore>,
    /// Held for reading by each thread that still has a sandbox to take down.
    busy: Arc<RwLock<()>>,
    pool: Pool,
    warm: Arc<Warm>,
    nursery: std::sync::Mutex<Option<Nursery>>,
    nursery_path: Option<std::path::PathBuf>,
    log: Log,
}

impl Engine {
    /// Returns once a sandbox has been confirmed, and the template has made its imports.
    pub fn start(settings: Settings, log: Log) -> Result<Arc<Self>, String> {
        let Settings {
            mut policy,
            mut languages,
            jobs,
            ..
        } = settings;
        if policy.backend == Backend::Docker || policy.image.is_some() || policy.runtime.is_some() {
            return Err(
                "the docker backend cannot serve: run fumehood inside the container instead".into(),
            );
        }
        if !(1..=MAX_JOBS).contains(&jobs) {
            return Err(format!("--jobs must be from 1 to {MAX_JOBS}"));
        }
        if !policy.network.publish.is_empty() {
            return Err("jobs run side by side, so none can publish a port".into());
        }
        crate::allow_many_descriptors();
        policy.limits.output.get_or_insert(OUTPUT);
        // Otherwise what Python printed before a kill would be lost in its buffer.
        policy
            .env
            .entry("PYTHONUNBUFFERED".into())
            .or_insert(Some("1".into()));
        let search_path = policy.env.get("PATH").cloned().flatten().map(Into::into);
        languages.look_for_programs(
            &search_path
                .or_else(|| std::env::var_os("PATH"))
                .unwrap_or("/usr/bin:/bin".into()),
        );
        let nursery = Nursery::for_many_runs(std::mem::take(&mut policy.systemd_scope));
        let mut engine = Self {
            // What a pattern hides is settled when the walls are built, and must not be old news.
            pool: Pool::new(if policy.has_agent_patterns() || !policy.hide.is_empty() {
                0
            } else {
                2 * jobs + 2
            }),
            policy,
            languages,
            jobs,
            slots: Arc::new(Semaphore::new(jobs)),
            busy: Arc::default(),
            warm: Arc::default(),
            nursery_path: nursery.as_ref().map(|nursery| nursery.path.clone()),
            nursery: nursery.into(),
            log,
        };
        engine.policy.backend = engine.try_a_sandbox()?;
        if settings.is_warm {
            engine.warm_up(settings.preload)?;
        }
        Ok(engine.into())
    }

    fn try_a_sandbox(&self) -> Result<Backend, String> {
        let (cancel, _never) = io::pipe().map_err(|error| error.to_string())?;
        let tried = Session::new(self, cancel.as_fd(), None).command(&["true".into()]);
        let receipt = tried.map_err(|error| error.to_string())?.receipt;
        match receipt.outcome {
            Outcome::Refused { reason } => Err(format!("refused to serve: {reason}")),
            _ => Ok(receipt.backend),
        }
    }

    fn warm_up(&self, preload: Vec<String>) -> Result<(), String> {
        let python = match self.languages.find(PYTHON) {
            Ok((_, python)) => python,
            Err(_) if preload.is_empty() => return Ok(()),
            Err(error) => return Err(format!("cannot preload: {error}")),
        };
        let [program, _] = python.run.0.as_slice() else {
            (self.log)("Python will start afresh for each job: its command has options");
            return Ok(());
        };
        let shape = self.shape(self.policy.limits, program, true);
        let job = Job {
            arguments: vec![python.file.clone().into()],
            ..self.job(&shape)
        };
        self.warm.start(job, preload, self.log)?;
        // A job whose fork is refused runs cold without a word, so a lasting cause is told now.
        if let Ok(trial) = self.make(&self.job(&shape), true)
            && let Ok(Some(Receipt {
                outcome: Outcome::Refused { reason },
                ..
            })) = trial.await_confirmation()
        {
            (self.log)(&format!(
                "Python will start afresh for each job: {}",
                reason.lines().next().unwrap_or_default()
            ));
            self.warm.finish();
        }
        for _ in 0..self.jobs.min(2) {
            self.make_ahead(shape.clone());
        }
        Ok(())
    }

    pub fn is_python(&self, language: &str) -> bool {
        self.languages
            .find(language)
            .is_ok_and(|(name, _)| name == PYTHON)
    }

    fn shape(&self, limits: Limits, program: &str, is_warm: bool) -> Shape {
        let granted = self.policy.read.iter().chain(&self.policy.write);
        Shape {
            limits: Limits {
                timeout: None,
                ..limits
            },
            program: program.into(),
            is_warm,
            grants: granted
                .map(|path| path.metadata().ok().map(|it| (it.dev(), it.ino())))
                .collect(),
        }
    }

    fn job(&self, shape: &Shape) -> Job {
        Job {
            policy: Policy {
                limits: shape.limits,
                ..self.policy.clone()
            },
            program: Program::Command(shape.program.clone().into()),
            arguments: Vec::new(),
            transcript: None,
            on_denial: None,
        }
    }

    fn make(&self, job: &Job, is_warm: bool) -> io::Result<Sandbox> {
        let template = is_warm.then(|| self.warm.template().ok_or(io::ErrorKind::NotFound));
        Sandbox::make(
            job,
            self.nursery_path.as_deref(),
            template.transpose()?.as_deref(),
        )
    }

    /// Returns any sandbox that had to make room.
    fn make_ahead(&self, shape: Shape) -> Option<Sandbox> {
        let sandbox = self
            .pool
            .is_kept()
            .then(|| self.make(&self.job(&shape), shape.is_warm))?;
        self.pool.add(shape, sandbox.ok()?)
    }

    /// Waits its turn, which no limit counts. Dropping the future kills the job.
    pub async fn run(self: &Arc<Self>, task: Task, live: Option<Live>) -> Result<Done, Error> {
        self.in_a_slot(live, |session| session.perform(task)).await
    }

    pub async fn runtimes(self: &Arc<Self>) -> Result<Vec<Runtime>, Error> {
        self.in_a_slot(None, |session| session.runtimes()).await
    }

    async fn in_a_slot<T: Send + 'static>(
        self: &Arc<Self>,
        live: Option<Live>,
        work: impl FnOnce(&mut Session<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let stopping = || Error::Unavailable("the service is stopping".into());
        let slot = self
            .slots
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| stopping())?;
        let busy = self.busy.clone().try_read_owned().map_err(|_| stopping())?;
        let (cancel, _wanted) = io::pipe().map_err(|error| Error::Failed(error.to_string()))?;
        let (answer, answered) = oneshot::channel();
        let engine = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut session = Session::new(&engine, cancel.as_fd(), live);
            let _ = answer.send(work(&mut session));
            session.replace_sandboxes();
            drop(slot);
            drop(session);
            drop(busy);
        });
        answered.await.map_err(|_| stopping())?
    }

    /// Leaves no process or cgroup, once the jobs under way have been finished or dropped.
    pub fn finish(&self) {
        self.slots.close();
        let _idle = self.busy.blocking_write();
        self.pool.clear();
        self.warm.finish();
        drop(self.nursery.lock().map(|mut nursery| nursery.take()));
    }
}
