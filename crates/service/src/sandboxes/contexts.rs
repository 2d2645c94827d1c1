//! A sandbox's contexts. Each has an interpreter of its own, which keeps its variables from cell to cell.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fumehood_plan::Ceilings;
use fumehood_policy::LimitChanges;
use futures_util::{Stream, stream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::child::{Child, Command, Input, check_no_secret, check_variables};
use super::fault::{Kind, Result};
use super::kernel::{CellEvent, Job, Kernel, Language};
use super::supervisor::Supervisor;
use crate::budget::Account;

const MAX_CONTEXTS: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const BYTES_OF_A_JOB: usize = 1024;

#[derive(Default)]
pub struct Cell {
    pub code: String,
    /// For this cell alone.
    pub env: BTreeMap<String, String>,
    /// Only `timeout` and `output`.
    pub limits: LimitChanges,
}

/// Dropping it ends its interpreter.
pub struct Context {
    pub name: String,
    pub language: Language,
    pub cwd: Option<String>,
    supervisor: Arc<Supervisor>,
    account: Account,
    jobs: UnboundedSender<Job>,
    task: Mutex<JoinSet<()>>,
}

pub struct Contexts {
    supervisor: Arc<Supervisor>,
    account: Account,
    env: BTreeMap<String, String>,
    /// Whether an earlier server had the sandbox, and may have had contexts in it.
    is_taken_over: bool,
    all: Mutex<BTreeMap<String, Arc<Context>>>,
}

async fn start(
    supervisor: &Arc<Supervisor>,
    command: Command,
    language: Language,
) -> Result<Kernel> {
    let child = Child::spawn(supervisor, command).await?;
    Kernel::new(child, language)?.woken().await
}

/// The interpreter starts at the first cell, and again at the one after its death.
async fn serve(
    supervisor: Arc<Supervisor>,
    language: Language,
    command: impl Fn(&Supervisor) -> Command,
    mut jobs: UnboundedReceiver<Job>,
    mut is_loss_untold: bool,
) {
    let (mut kernel, mut count) = (None::<Kernel>, 0);
    loop {
        let job = tokio::select! {
            biased;
            Some(()) = async { kernel.as_mut()?.rest().await; Some(()) } => {
                (kernel, is_loss_untold) = (None, true);
                continue;
            }
            job = jobs.recv() => job,
        };
        let Some(job) = job else { return };
        if job.events.is_closed() {
            continue;
        }
        let had_state = kernel.is_some();
        let mut started = match kernel.take() {
            Some(kernel) => kernel.woken().await,
            None => start(&supervisor, command(&supervisor), language).await,
        };
        is_loss_untold |= had_state && started.is_err();
        // The sandbox may have been ending just then. It has seen none of the cell.
        if started.as_ref().is_err_and(|it| it.kind == Kind::Stopped) {
            started = start(&supervisor, command(&supervisor), language).await;
        }
        match started {
            Ok(started) => {
                let events = job.events.clone();
                count += 1;
                kernel = started.run(job, count, is_loss_untold).await;
                // A client that has left has not heard.
                is_loss_untold = (is_loss_untold || kernel.is_none()) && events.is_closed();
            }
            Err(fault) => drop(job.events.send(CellEvent::Ended(Err(fault)))),
        }
    }
}

impl Contexts {
    pub(super) fn new(
        supervisor: Arc<Supervisor>,
        account: Account,
        env: BTreeMap<String, String>,
        is_taken_over: bool,
    ) -> Self {
        Self {
            supervisor,
            account,
            env,
            is_taken_over,
            all: Mutex::default(),
        }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Context>>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn make(
        &self,
        name: &str,
        language: Language,
        cwd: Option<String>,
        is_state_lost: bool,
    ) -> Arc<Context> {
        let ((jobs, waiting), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        let (folder, env) = (cwd.clone(), self.env.clone());
        let command = move |supervisor: &Supervisor| Command {
            words: language.words(&supervisor.host),
            cwd: folder.clone(),
            env: env.clone(),
            input: Input::Open,
            ..Command::default()
        };
        task.spawn(serve(
            self.supervisor.clone(),
            language,
            command,
            waiting,
            is_state_lost,
        ));
        Arc::new(Context {
            name: name.into(),
            language,
            cwd,
            supervisor: self.supervisor.clone(),
            account: self.account.clone(),
            jobs,
            task: task.into(),
        })
    }

    /// Makes it if it does not exist: in Python unless another language is given, and starting in `cwd`.
    /// With no name it is the language's own.
    pub fn open(
        &self,
        name: Option<&str>,
        language: Option<Language>,
        cwd: Option<String>,
    ) -> Result<Arc<Context>> {
        let usual = name.and_then(|it| {
            Language::parse(it)
                .ok()
                .filter(|language| language.name() == it)
        });
        let chosen = usual.or(language).unwrap_or(Language::Python);
        let name = name.unwrap_or(chosen.name());
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_".contains(&it);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            let why =
                format!("a context's name is up to {MAX_NAME_BYTES} letters, digits, - and _");
            return Err(Kind::Invalid.because(why));
        }
        let mut all = self.all();
        if all.len() >= MAX_CONTEXTS && !all.contains_key(name) {
            let why = format!("a sandbox has at most {MAX_CONTEXTS} contexts: delete one");
            return Err(Kind::Full.because(why));
        }
        let context = all
            .entry(name.into())
            .or_insert_with(|| self.make(name, chosen, cwd, self.is_taken_over));
        if language.is_some_and(|it| it != context.language) {
            let why = format!("the context {name} is in {}", context.language.name());
            return Err(Kind::Invalid.because(why));
        }
        Ok(context.clone())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Context>> {
        let missing = || Kind::NotFound.because(format!("the sandbox has no context {name:.100}"));
        self.all().get(name).cloned().ok_or_else(missing)
    }

    pub fn list(&self) -> Vec<Arc<Context>> {
        self.all().values().cloned().collect()
    }

    /// A cell that is running in it is killed.
    pub fn remove(&self, name: &str) -> Result<Arc<Context>> {
        let context = self.get(name)?;
        self.all().remove(name);
        (context.task.lock().unwrap_or_else(PoisonError::into_inner)).abort_all();
        Ok(context)
    }

    /// Its next cell has no variables.
    pub fn restart(&self, name: &str) -> Result<()> {
        let old = self.remove(name)?;
        let new = self.make(name, old.language, old.cwd.clone(), false);
        self.all().insert(name.into(), new);
        Ok(())
    }
}

impl Context {
    /// The cell waits its turn, which no limit counts. Dropping the stream interrupts it.
    pub fn run(&self, cell: Cell) -> Result<impl Stream<Item = CellEvent> + use<>> {
        check_variables(&cell.env)?;
        let policy = self.supervisor.policy_for_a_command(cell.limits)?;
        check_no_secret(&policy, &cell.env)?;
        let (ceilings, (events, mut heard)) = (Ceilings::of(&policy), mpsc::unbounded_channel());
        // A cell stays in line even if its client has left.
        let variables = cell
            .env
            .iter()
            .map(|(name, value)| name.len() + value.len() + BYTES_OF_A_JOB);
        let held = self
            .account
            .take(variables.sum::<usize>() + cell.code.len() + BYTES_OF_A_JOB);
        let held = held.ok_or_else(|| {
            Kind::Full.because("the server holds too many cells and replies: try again")
        })?;
        // If the context has gone, so has the sender, and the stream says that.
        let _ = self.jobs.send(Job {
            code: cell.code,
            env: cell.env,
            timeout: ceilings.timeout,
            output_limit: ceilings
                .output
                .and_then(|it| it.try_into().ok())
                .unwrap_or(usize::MAX),
            held,
            events,
        });
        let mut has_ended = false;
        Ok(stream::poll_fn(move |waker| {
            if has_ended {
                return None.into();
            }
            heard.poll_recv(waker).map(|event| {
                let gone =
                    || Kind::Stopped.because("the context was deleted or restarted meanwhile");
                let event = event.unwrap_or_else(|| CellEvent::Ended(Err(gone())));
                has_ended = matches!(event, CellEvent::Ended(_));
                Some(event)
            })
        }))
    }
}
