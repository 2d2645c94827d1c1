//! One sandbox that a server has, and for how long it will.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use fumehood_plan::Ceilings;
use fumehood_policy::{LimitChanges, Limits, Policy};
use futures_util::Stream;

use super::child::Command;
use super::contexts::Contexts;
use super::fault::Result;
use super::files::Files;
use super::lease::{Expiry, Lease};
use super::processes::{Accounts, Process, ProcessEvent, Processes};
use super::supervisor::Supervisor;
use super::watchers::Watchers;
use crate::budget::{Account, Held};
use crate::engine::UNBUFFERED;
use crate::task::Client;

pub struct Sandbox {
    /// As it was when the server took the sandbox. Only its expiry changes.
    pub lease: Lease,
    pub files: Files,
    pub contexts: Contexts,
    pub processes: Processes,
    pub watchers: Watchers,
    pub(super) supervisor: Arc<Supervisor>,
    /// For what its requests make the server hold.
    pub(super) account: Account,
    usage: Mutex<Usage>,
    /// Its place among the server's, and the lock that keeps other servers off.
    tenure: Mutex<Option<(Held, File)>>,
}

struct Usage {
    expiry: Expiry,
    requests: usize,
    last: Instant,
}

/// A sandbox is not idle while one of these exists.
pub struct InUse(Arc<Sandbox>);

impl Sandbox {
    pub(super) fn new(
        lease: Lease,
        supervisor: Supervisor,
        accounts: Accounts,
        tenure: (Held, File),
        is_taken_over: bool,
    ) -> Arc<Self> {
        let (supervisor, account) = (Arc::new(supervisor), accounts.requests.clone());
        Arc::new(Self {
            files: Files::new(supervisor.clone(), account.clone()),
            contexts: Contexts::new(
                supervisor.clone(),
                account.clone(),
                lease.env.clone(),
                is_taken_over,
            ),
            processes: Processes::new(supervisor.clone(), accounts),
            watchers: Watchers::new(account.clone()),
            usage: Mutex::new(Usage {
                expiry: lease.expiry,
                requests: 0,
                last: Instant::now(),
            }),
            tenure: Some(tenure).into(),
            lease,
            supervisor,
            account,
        })
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn created(&self) -> SystemTime {
        self.supervisor.stored.record.created
    }

    pub fn policy(&self) -> Result<&Policy> {
        self.supervisor.policy()
    }

    pub fn limits(&self) -> Limits {
        (self.supervisor.policy()).map_or(self.lease.limits.into(), |it| it.limits)
    }

    /// Whose share its requests are counted against.
    pub fn client(&self) -> Client {
        Client {
            name: self.lease.client.clone(),
            ..Client::default()
        }
    }

    pub fn expiry(&self) -> Expiry {
        self.usage().expiry
    }

    /// If no request comes meanwhile.
    pub fn time_left(&self) -> Duration {
        let usage = self.usage();
        match usage.expiry {
            Expiry::At(end) => end.duration_since(SystemTime::now()).unwrap_or_default(),
            Expiry::Idle(most) if usage.requests > 0 => most,
            Expiry::Idle(most) => most.saturating_sub(usage.last.elapsed()),
        }
    }

    /// When it goes, if no request comes meanwhile. `None` is never.
    pub fn end(&self) -> Option<SystemTime> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        let left = Some(self.time_left()).filter(|it| *it < CENTURY)?;
        SystemTime::now().checked_add(left)
    }

    /// It blocks.
    pub(super) fn set_expiry(&self, expiry: Expiry) -> Result<()> {
        let _one_at_a_time = self.tenure.lock().unwrap_or_else(PoisonError::into_inner);
        Lease {
            expiry,
            ..self.lease.clone()
        }
        .save(&self.supervisor.stored)?;
        self.usage().expiry = expiry;
        Ok(())
    }

    /// It blocks. The sandbox's place is free when it returns, whatever requests are still ending.
    pub(super) fn remove(&self) -> Result<()> {
        let removed = self.supervisor.remove();
        self.tenure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        removed
    }

    /// Gives it the sandbox's variables, and its limits as lowered by `limits`.
    pub(super) fn prepare(&self, mut command: Command, limits: LimitChanges) -> Result<Command> {
        let ceilings = Ceilings::of(&self.supervisor.policy_for_a_command(limits)?);
        command.env = BTreeMap::from_iter(self.lease.env.clone().into_iter().chain(command.env));
        (command.timeout, command.output_limit) = (ceilings.timeout, ceilings.output);
        Ok(command)
    }

    /// Also returns all of the process's events. `limits` take the place of the command's own.
    pub async fn start(
        &self,
        command: Command,
        limits: LimitChanges,
        tag: Option<String>,
    ) -> Result<(Arc<Process>, impl Stream<Item = ProcessEvent> + use<>)> {
        let env = command.env.clone();
        let mut command = self.prepare(command, limits)?;
        // A kill would lose what Python had buffered, and a follower would wait for it.
        if !self.policy()?.env.contains_key(UNBUFFERED) {
            command.env.entry(UNBUFFERED.into()).or_insert("1".into());
        }
        self.processes.start(command, env, tag).await
    }
}

impl InUse {
    pub(super) fn of(sandbox: Arc<Sandbox>) -> Self {
        sandbox.usage().requests += 1;
        Self(sandbox)
    }

    /// For what must not keep it from being idle.
    pub fn sandbox(&self) -> Arc<Sandbox> {
        self.0.clone()
    }
}

impl Clone for InUse {
    fn clone(&self) -> Self {
        Self::of(self.sandbox())
    }
}

impl Deref for InUse {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut usage = self.0.usage();
        (usage.requests, usage.last) = (usage.requests - 1, Instant::now());
    }
}
