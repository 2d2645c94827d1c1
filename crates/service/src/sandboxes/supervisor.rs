//! One sandbox's supervisor, which is started again whenever a limit has stopped it.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fumehood_plan::Ceilings;
use fumehood_policy::{LimitChanges, Policy};
use fumehood_runtime::stored::served::{self, Server};
use fumehood_runtime::stored::{self, Connection, Stored};

use super::fault::{Fault, Kind, Result};
use crate::engine::lower;

/// The disk limit can be overshot, and a restart forgives that. So that this cannot go on, a sandbox that is past
/// it by as much again, within these bounds, can only have its files read and removed.
const SLACK: [u64; 2] = [64 << 20, 1 << 30];

/// What all of one server's sandboxes have in common.
pub struct Host {
    pub parent_cgroup: Option<PathBuf>,
    /// The interpreters' programs.
    pub python: String,
    pub node: String,
    /// Its path, which every sandbox may read.
    pub fumehood: String,
}

pub struct Supervisor {
    pub stored: Stored,
    /// An error if the server no longer allows what the sandbox was made with.
    pub policy: Result<Policy>,
    pub host: Arc<Host>,
    home: Option<PathBuf>,
    state: Mutex<State>,
    /// Whether it was past its slack when last measured.
    is_overfull: AtomicBool,
}

enum State {
    Stopped,
    /// It stops when this closes, as it does when the server is killed.
    Started(#[expect(dead_code, reason = "it is only held open")] PipeWriter),
    Closed,
}

impl Host {
    fn start<T>(
        &self,
        policy: &Policy,
        home: Option<&Path>,
        start: impl FnOnce(&Server<'_>) -> stored::Result<T>,
    ) -> Result<(T, State)> {
        let (pipe, writer) = io::pipe()?;
        let started = start(&Server {
            pipe: pipe.as_fd(),
            parent_cgroup: self.parent_cgroup.as_deref(),
            program: Some(&*self.python).filter(|_| policy.rootfs.is_none()),
            // Tools would fill a project with their caches.
            home: home.filter(|_| policy.workspace.is_none()),
        })?;
        Ok((started, State::Started(writer)))
    }
}

/// What starts, forks or ends the sandbox blocks.
impl Supervisor {
    pub fn create(
        name: &str,
        policy: Policy,
        home: Option<PathBuf>,
        host: Arc<Host>,
    ) -> Result<Self> {
        let (stored, state) = host.start(&policy, home.as_deref(), |it| {
            served::create(name, &policy, it)
        })?;
        Ok(Self {
            state: state.into(),
            ..Self::of(stored, Ok(policy), home, host)
        })
    }

    pub fn of(
        stored: Stored,
        policy: Result<Policy>,
        home: Option<PathBuf>,
        host: Arc<Host>,
    ) -> Self {
        Self {
            stored,
            policy,
            host,
            home,
            state: State::Stopped.into(),
            is_overfull: false.into(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn policy(&self) -> Result<&Policy> {
        self.policy.as_ref().map_err(Fault::clone)
    }

    /// With the limits that one command or cell asks for.
    pub fn policy_for_a_command(&self, asked: LimitChanges) -> Result<Policy> {
        let own = LimitChanges {
            timeout: asked.timeout,
            output: asked.output,
            ..LimitChanges::default()
        };
        if serde_json::to_value(own).ok() != serde_json::to_value(asked).ok() {
            let why = "only `timeout` and `output` are one command's: give the other limits to the sandbox";
            return Err(Kind::Invalid.because(why));
        }
        let mut policy = self.policy()?.clone();
        policy.limits = lower(policy.limits, own, false)?;
        Ok(policy)
    }

    /// How many more bytes its disk limit allows, which is negative past that. `None` if it has none.
    pub fn room(&self) -> Result<Option<i128>> {
        let most = Ceilings::of(self.policy()?).disk;
        Ok(most.map(|most| i128::from(most) - i128::from(self.stored.bytes_used())))
    }

    fn check_disk(&self) -> Result<()> {
        let [least, most] = SLACK;
        let slack = Ceilings::of(self.policy()?)
            .disk
            .unwrap_or(most)
            .clamp(least, most);
        let is_overfull = self.room()?.is_some_and(|room| -room > slack.into());
        self.is_overfull.store(is_overfull, Ordering::Relaxed);
        match is_overfull {
            true => Err(Kind::TooLarge.because("the sandbox is far past its disk limit: until some are deleted, its files can only be read")),
            false => Ok(()),
        }
    }

    pub fn connect(&self, may_write: bool) -> Result<Connection> {
        let mut state = self.state();
        let open = match *state {
            State::Closed => return Err(Fault::no_such_sandbox()),
            State::Stopped => None,
            State::Started(_) => Connection::open(&self.stored)?,
        };
        if open.is_none() || (may_write && self.is_overfull.load(Ordering::Relaxed)) {
            self.check_disk()
                .or_else(|fault| if may_write { Err(fault) } else { Ok(()) })?;
        }
        if let Some(connection) = open {
            return Ok(connection);
        }
        let policy = self.policy()?;
        let restart = |server: &Server<'_>| served::restart(&self.stored, policy, server);
        let connection;
        (connection, *state) = self.host.start(policy, self.home.as_deref(), restart)?;
        Ok(connection)
    }

    pub fn fork(&self, name: &str, policy: Policy) -> Result<Self> {
        self.check_disk()?;
        let stored = served::fork(&self.stored, name)?;
        Ok(Self::of(
            stored,
            Ok(policy),
            self.home.clone(),
            self.host.clone(),
        ))
    }

    /// Tells it to stop for good, without waiting for that.
    pub fn close(&self) {
        *self.state() = State::Closed;
    }

    /// Returns once none of its processes is left.
    pub fn stop(&self) -> Result<()> {
        self.close();
        Ok(stored::stop(&self.stored.lock()?)?)
    }

    pub fn remove(&self) -> Result<()> {
        self.close();
        Ok(stored::remove(&self.stored, true, &mut Vec::new())?)
    }
}
