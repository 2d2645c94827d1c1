//! The holder's side of a sandbox whose supervisor is another process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use fumehood_jail::exec::Exec;
use fumehood_jail::remote::{Created, HolderEnd, Reply, Spawn};
use fumehood_jail::streams::Streams;
use fumehood_jail::{Fetched, Setup};
use fumehood_policy::Receipt;
use fumehood_sys::channel::{self, End};
use fumehood_sys::files;

use crate::order::{self, Order};

/// Dropping it ends everything inside, and waits for the walls to be taken down.
#[derive(Debug)]
pub struct Sandbox {
    supervisor: HolderEnd,
    /// The supervisor, if it is this process's child.
    helper: Option<Child>,
}

/// Dropping it ends the command, if that is still running.
#[derive(Debug)]
pub struct Process {
    replies: End<(), Reply>,
    is_killed: AtomicBool,
    is_lost: AtomicBool,
}

fn lost(what: &str) -> io::Error {
    io::Error::other(format!("the supervisor left no {what}"))
}

impl Sandbox {
    /// Returns at once, while the walls are being built.
    pub fn start(setup: Setup) -> io::Result<Self> {
        let (supervisor, holder) = channel::pair()?;
        let helper = order::spawn(
            Order::Supervise {
                setup: setup.into(),
                holder,
            },
            Stdio::null(),
            Stdio::null(),
        )?;
        Ok(Self {
            supervisor,
            helper: Some(helper),
        })
    }

    pub(crate) fn held_by(supervisor: HolderEnd) -> Self {
        Self {
            supervisor,
            helper: None,
        }
    }

    pub fn has_answered(&self) -> bool {
        files::is_readable(&self.supervisor)
    }

    /// Call it once, before anything is spawned.
    pub fn await_confirmation(&self) -> io::Result<Created> {
        match self.supervisor.receive()? {
            Some(Ok(_)) if files::is_readable(&self.supervisor) => {
                Err(io::Error::other("the sandbox ended before it was used"))
            }
            created => created.ok_or_else(|| lost("word")),
        }
    }

    pub fn spawn(&self, exec: Exec, streams: Streams) -> io::Result<Process> {
        let (process, replies) = Process::expect()?;
        self.supervisor
            .send(&Spawn {
                exec,
                streams,
                replies,
            })
            .map(|()| process)
    }

    /// Ends everything inside, without waiting.
    pub fn end(&self) {
        let _ = self.supervisor.stop_sending();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
        // Its end closes as it exits.
        while let Ok(Some(_)) = self.supervisor.receive() {}
        let _ = self.helper.as_mut().map(Child::wait);
    }
}

impl Process {
    /// Also returns the supervisor's end.
    pub fn expect() -> io::Result<(Self, End<Reply, ()>)> {
        let (replies, its) = channel::pair()?;
        let process = Self {
            replies,
            is_killed: false.into(),
            is_lost: false.into(),
        };
        Ok((process, its))
    }

    /// There is still a receipt to wait for.
    pub fn kill(&self) -> io::Result<()> {
        self.is_killed.store(true, Ordering::Relaxed);
        self.replies.stop_sending()
    }

    /// A kill takes a moment to arrive. Were the input closed meanwhile, the command could take what it
    /// had read for the whole, and end by itself.
    pub fn is_killed(&self) -> bool {
        self.is_killed.load(Ordering::Relaxed)
    }

    /// Whether the sandbox failed beneath it. That is known once the receipt has come.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    /// Takes the next reply, and returns the receipt if that is what came.
    pub fn receive(&self, on_fetched: impl FnOnce(Fetched)) -> io::Result<Option<Receipt>> {
        match self.replies.receive()?.ok_or_else(|| lost("receipt"))? {
            Reply::Ended(receipt) => return Ok(Some(*receipt)),
            Reply::Fetched(fetched) => on_fetched(fetched),
            Reply::Lost => self.is_lost.store(true, Ordering::Relaxed),
        }
        Ok(None)
    }

    pub fn wait(&self) -> io::Result<Receipt> {
        loop {
            if let Some(receipt) = self.receive(drop)? {
                return Ok(receipt);
            }
        }
    }
}

/// A hold on a command that has been sent, in a sandbox of either kind.
pub trait Running: std::fmt::Debug + Send + Sync {
    fn kill(&self) -> io::Result<()>;
    fn is_killed(&self) -> bool;
    fn wait(&self) -> io::Result<Receipt>;
}

impl Running for Process {
    fn kill(&self) -> io::Result<()> {
        self.kill()
    }

    fn is_killed(&self) -> bool {
        self.is_killed()
    }

    fn wait(&self) -> io::Result<Receipt> {
        self.wait()
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.replies.as_fd()
    }
}
