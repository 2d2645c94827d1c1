//! Runs tasks in this process's own sandboxes, a fixed number at a time.

mod ceilings;
mod java;
mod judge;
mod languages;
mod paths;
mod pool;
mod printed;
mod program;
mod python;
mod recipe;
mod sandboxes;
mod session;
mod steps;
mod version;
mod warm;
mod witness;

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fumehood_jail::cgroup::ParentCgroup;
use fumehood_plan::executable::find_executable;
use fumehood_policy::{Backend, LimitChanges, Outcome, Policy, Size};
use fumehood_runtime::spawner::Spawner;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::{Mutex, RwLock, oneshot};

use crate::Log;
use crate::slots::{Slot, Slots};
use crate::task::{Client, Dialect, Done, Error, Runtime, Stage, Task};
use ceilings::Ceilings;
pub use ceilings::{lower, on_disk};
pub use languages::Languages;
pub use paths::relative;
use pool::Pool;
pub use printed::{Decoders, Live, Printed};
pub use python::UNBUFFERED;
pub use recipe::Recipe;
use sandboxes::{PYTHON, Sandboxes};
use session::Session;
use warm::Templates;

pub const MAX_JOBS: usize = 1024;
/// Output is held in memory, so it has a limit even if the policy sets none.
const OUTPUT: Size = Size::mebibytes(16);
/// How long one trial sandbox answers for readiness.
const TRIAL_LIFE: Duration = Duration::from_secs(1);
const TRIAL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Settings {
    /// The ceiling.
    pub policy: Policy,
    /// Changes to the compilers' own.
    pub compile_limits: LimitChanges,
    pub languages: Languages,
    /// How many run at once.
    pub jobs: usize,
    pub is_warm: bool,
    pub preload: Vec<String>,
}

pub struct Engine {
    pub sandboxes: Sandboxes,
    pub jobs: usize,
    pub slots: Arc<Slots>,
    /// When the last trial began, and whether it has succeeded.
    trial: Mutex<Option<(Instant, Shared<BoxFuture<'static, bool>>)>>,
    /// Held for reading by each thread that still has a sandbox to take down.
    busy: Arc<RwLock<()>>,
    cgroup: std::sync::Mutex<Option<ParentCgroup>>,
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
        if policy.process.cwd.is_some() {
            return Err("a job starts among its own files, so the policy cannot set a cwd".into());
        }
        crate::allow_many_descriptors();
        policy.limits.output.get_or_insert(OUTPUT);
        // A template's forks inherit it, so it is the same whatever memory a request asks for.
        policy.process.stack = policy.process.stack.or(ceilings::stack_for(&policy.limits));
        let search_path = policy.env.get("PATH").cloned().flatten().map(Into::into);
        let search_path = search_path
            .or_else(|| std::env::var_os("PATH"))
            .unwrap_or("/usr/bin:/bin".into());
        languages.look_for_programs(&search_path);
        let cgroup = ParentCgroup::for_many_runs(std::mem::take(&mut policy.systemd_scope));
        let sandboxes = Sandboxes {
            // What a pattern hides is settled when the walls are built, and must not be old news.
            pool: Pool::new(if policy.has_agent_patterns() || policy.conceals() {
                0
            } else {
                2 * jobs + 2
            }),
            ceilings: Ceilings::new(policy.limits, settings.compile_limits),
            policy,
            languages,
            spawner: Spawner::default(),
            templates: Templates::default(),
            parent_cgroup: cgroup.as_ref().map(|cgroup| cgroup.path.clone()),
        };
        let mut engine = Self {
            sandboxes,
            jobs,
            slots: Slots::new(jobs),
            trial: Mutex::default(),
            busy: Arc::default(),
            cgroup: cgroup.into(),
            log,
        };
        engine.sandboxes.policy.backend = engine.try_a_sandbox()?;
        if let Some(python) = engine.python_behind_a_shim(&search_path) {
            (engine.sandboxes.languages).replace_program(PYTHON, python);
        }
        if settings.is_warm {
            engine.warm_up(settings.preload)?;
        }
        Ok(engine.into())
    }

    fn run_own(&self, words: &[&str]) -> Result<Stage, String> {
        let (cancel, _never) = io::pipe().map_err(|error| error.to_string())?;
        let words = Vec::from_iter(words.iter().map(|word| word.to_string()));
        Session::new(&self.sandboxes, cancel.as_fd(), None)
            .command(&words, self.sandboxes.policy.limits)
            .map_err(|error| error.to_string())
    }

    /// A version manager's shim takes longer than most jobs, which would be charged for it. It also changes
    /// the environment, so no template could be confirmed behind it.
    fn python_behind_a_shim(&self, search_path: &OsStr) -> Option<String> {
        // There a project's own file may choose the version.
        self.sandboxes.policy.workspace.is_none().then_some(())?;
        let program = self.program_of(PYTHON)?;
        let folders = Vec::from_iter(std::env::split_paths(search_path));
        let shim = find_executable(program.as_ref(), &folders)?;
        let manager = shim.parent().filter(|it| it.ends_with("shims"))?.parent()?;
        let asked = self.run_own(&[program, "-c", "import sys; print(sys.executable)"]);
        let python = asked.ok()?.stdout().trim_end().to_owned();
        // It will be shown to every job, so the shim cannot name just any file.
        let within = Path::new(&python).strip_prefix(manager).ok()?;
        let is_installed = ["versions", "installs"]
            .iter()
            .any(|it| within.starts_with(it))
            && within.iter().all(|name| name != "..")
            && within.file_name() == shim.file_name();
        is_installed.then_some(python)
    }

    fn try_a_sandbox(&self) -> Result<Backend, String> {
        let receipt = self.run_own(&["true"])?.receipt;
        match receipt.outcome {
            Outcome::Refused { reason } => Err(format!("refused to serve: {reason}")),
            _ => Ok(receipt.backend),
        }
    }

    fn warm_up(&mut self, preload: Vec<String>) -> Result<(), String> {
        let python = match self.sandboxes.languages.find(PYTHON, Dialect::Native) {
            Ok((_, python)) => python,
            Err(_) if preload.is_empty() => return Ok(()),
            Err(error) => return Err(format!("cannot preload: {error}")),
        };
        let [program, _] = python.run.0.as_slice() else {
            (self.log)("Python will start afresh for each job: its command has options");
            return Ok(());
        };
        let shape = self
            .sandboxes
            .shape(self.sandboxes.policy.limits, Some(program), true);
        let words = [program.into(), python.file.clone().into()];
        let policy = self.sandboxes.policy_for(&shape);
        self.sandboxes.templates =
            Templates::start(&policy, &words, &preload, self.jobs, self.log)?;
        // A job whose fork is refused runs cold without a word, so a lasting cause is told now.
        if let Some(lease) = self.sandboxes.lease()
            && let Ok(trial) = self.sandboxes.make(policy, &shape, Some(lease))
            && let Ok(Err(refusal)) = trial.sandbox.await_confirmation()
            && let Outcome::Refused { reason } = refusal.outcome
        {
            (self.log)(&format!(
                "Python will start afresh for each job: {}",
                reason.lines().next().unwrap_or_default()
            ));
            self.sandboxes.templates.finish();
        }
        for _ in 0..self.jobs.min(2) {
            self.sandboxes.make_ahead(shape.clone());
        }
        Ok(())
    }

    pub fn is_python(&self, language: &str) -> bool {
        (self.sandboxes.languages.find(language, Dialect::Native))
            .is_ok_and(|(name, _)| name == PYTHON)
    }

    /// The program that runs the language's code, if it is installed.
    pub fn program_of(&self, language: &str) -> Option<&str> {
        let (_, language) = self
            .sandboxes
            .languages
            .find(language, Dialect::Native)
            .ok()?;
        language.run.0.first().map(String::as_str)
    }

    /// Whether a sandbox can be made. However many ask, one is tried at a time.
    pub async fn is_ready(self: &Arc<Self>) -> bool {
        let mut last = self.trial.lock().await;
        last.take_if(|(began, trial)| {
            began.elapsed() > TRIAL_LIFE && trial.clone().now_or_never().is_some()
        });
        let (_, trial) = last.get_or_insert_with(|| {
            let (engine, busy) = (self.clone(), self.busy.clone().try_read_owned());
            let trial = tokio::task::spawn_blocking(move || {
                busy.is_ok_and(|_busy| engine.try_a_sandbox().is_ok())
            });
            (
                Instant::now(),
                trial.map(|it| it.unwrap_or_default()).boxed().shared(),
            )
        });
        let trial = trial.clone();
        drop(last);
        tokio::time::timeout(TRIAL_PATIENCE, trial)
            .await
            .unwrap_or_default()
    }

    /// Waits its turn, which no limit counts. Dropping the future kills the job.
    pub async fn run(self: &Arc<Self>, task: Task, live: Option<Live>) -> Result<Done, Error> {
        let client = task.client.clone();
        let perform = |session: &mut Session<'_>, slot: &Slot| {
            let started = Instant::now();
            let done = session.perform(task, slot)?;
            Ok(Done {
                took: Some(started.elapsed()),
                ..done
            })
        };
        self.in_a_slot(&client, live, perform).await
    }

    pub async fn runtimes(self: &Arc<Self>, client: &Client) -> Result<Vec<Runtime>, Error> {
        self.in_a_slot(client, None, |session, _| session.runtimes())
            .await
    }

    async fn in_a_slot<T: Send + 'static>(
        self: &Arc<Self>,
        client: &Client,
        live: Option<Live>,
        work: impl FnOnce(&mut Session<'_>, &Slot) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let stopping = || Error::Unavailable("the service is stopping".into());
        let slot = self.slots.take(client).await;
        let busy = self.busy.clone().try_read_owned().map_err(|_| stopping())?;
        let (cancel, _wanted) = io::pipe().map_err(|error| Error::Failed(error.to_string()))?;
        let (answer, answered) = oneshot::channel();
        let engine = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut session = Session::new(&engine.sandboxes, cancel.as_fd(), live);
            let _ = answer.send(work(&mut session, &slot));
            session.replace_sandboxes();
            drop(slot);
            drop(session);
            drop(busy);
        });
        answered.await.map_err(|_| stopping())?
    }

    /// Leaves no process or cgroup, once the jobs under way have been finished or dropped.
    pub fn finish(&self) {
        let _idle = self.busy.blocking_write();
        self.sandboxes.pool.clear();
        self.sandboxes.spawner.finish();
        self.sandboxes.templates.finish();
        drop(self.cgroup.lock().map(|mut cgroup| cgroup.take()));
    }
}
