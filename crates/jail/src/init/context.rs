//! What init starts with, and how it talks to the supervisor.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::Control;
use fumehood_sys::channel::Fd;
use fumehood_sys::process::{self, Forked};
use fumehood_sys::signal::{self, Signals};
use fumehood_sys::tree::Tree;
use rustix::process::Signal;

use crate::identity::Identity;
use crate::protocol::{FromInit, Id, InitEnd, Joined, ToInit};
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;

/// All that init takes from the supervisor.
pub struct Inheritance<'a> {
    pub plan: &'a Plan,
    pub identity: &'a Identity,
    pub channel: InitEnd,
    pub trees: Trees,
    pub wants_terminal: bool,
    /// Leads to the gate, if the policy has network.
    pub link: Option<OwnedFd>,
    /// Held until the tree has ended, even if the supervisor is killed.
    pub lock: Option<BorrowedFd<'a>>,
}

/// The command that each subreaper is for, by its process id.
type Subreapers = BTreeMap<i32, Id>;

pub struct Init<'a> {
    pub plan: &'a Plan,
    pub identity: &'a Identity,
    pub channel: &'a InitEnd,
    pub wants_terminal: bool,
    pub link: Option<BorrowedFd<'a>>,
    pub children: Signals,
    subreapers: Arc<Mutex<Subreapers>>,
    /// The files through which to leave the cgroups, if the supervisor will not wait for init to exit.
    exits: OnceLock<Vec<Fd>>,
    has_left_cgroups: OnceLock<()>,
}

/// Returns init's exit status. `build` returns when the sandbox has ended. An init that is no fork has
/// nothing to close.
pub fn main(
    forked: Option<Forked>,
    inheritance: Inheritance<'_>,
    build: impl FnOnce(&Init<'_>, Trees) -> Result<(), Refusal>,
) -> i32 {
    let Inheritance {
        plan,
        identity,
        channel,
        trees,
        wants_terminal,
        link,
        lock,
    } = inheritance;
    let link = link.as_ref().map(AsFd::as_fd);
    let run = || {
        let mut keep = vec![channel.as_fd()];
        keep.extend(trees.values().map(AsFd::as_fd).chain(link).chain(lock));
        keep.extend(plan.presence.descriptors());
        forked
            .map_or(Ok(()), |forked| forked.close_all_but(&keep))
            .step(Control::Privileges, "close inherited descriptors")?;
        // Before any thread is born, which would otherwise be handed these and drop them.
        signal::block(&[Signal::TTOU, Signal::TTIN, Signal::XFSZ]);
        signal::restore_default(Signal::CHILD);
        process::share_one_heap();
        let children = Signals::take(&[Signal::CHILD]).step(PROCESSES, "watch for children")?;
        let subreapers = Arc::default();
        build(
            &Init {
                plan,
                identity,
                channel: &channel,
                wants_terminal,
                link,
                children,
                subreapers,
                exits: OnceLock::new(),
                has_left_cgroups: OnceLock::new(),
            },
            trees,
        )
    };
    run().map_or_else(
        |refusal| {
            let _ = channel.send(&FromInit::Failed(refusal));
            125
        },
        |()| 0,
    )
}

fn lock(subreapers: &Mutex<Subreapers>) -> MutexGuard<'_, Subreapers> {
    subreapers.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Init<'_> {
    pub fn is_lasting(&self) -> bool {
        self.plan.purpose == Purpose::Lasting
    }

    pub fn subreapers(&self) -> MutexGuard<'_, Subreapers> {
        lock(&self.subreapers)
    }

    pub fn receive(&self) -> Result<ToInit, Refusal> {
        let message = self
            .channel
            .receive()
            .step(PROCESSES, "hear from the supervisor")?;
        message.ok_or_else(|| Refusal::request("the supervisor is gone"))
    }

    pub fn send(&self, message: FromInit) -> Result<(), Refusal> {
        self.channel
            .send(&message)
            .step(PROCESSES, "report to the supervisor")
    }

    /// Moves this thread, and those that it starts later.
    pub fn join_cgroups(&self) -> Result<Joined, Refusal> {
        let ToInit::Join {
            entrances,
            exits,
            joined,
        } = self.receive()?
        else {
            return Err(Refusal::of(PROCESSES, "the run's cgroups did not arrive"));
        };
        for entrance in entrances {
            rustix::io::write(entrance, b"0").step(PROCESSES, "join the run's cgroup")?;
        }
        let _ = exits.map(|exits| self.exits.set(exits));
        Ok(joined)
    }

    /// Call it only once the tree has ended.
    pub fn leave_cgroups(&self) {
        let Some(exits) = self.exits.get() else {
            return;
        };
        for exit in exits {
            let _ = rustix::io::write(exit, b"0");
        }
        let _ = self.has_left_cgroups.set(());
    }

    /// If nobody will wait for init, its exit is not to hold up the supervisor's.
    pub fn await_dismissal(&self) {
        if self.has_left_cgroups.get().is_some() {
            while self.receive().is_ok() {}
        }
    }

    /// Sends the guard's events on, each with the command that its process descends from.
    pub fn report_for_guard(&self) -> Result<fumehood_guard::Report, Refusal> {
        let channel = self
            .channel
            .try_clone()
            .step(PROCESSES, "copy the channel")?;
        let tree = self
            .is_lasting()
            .then(|| Tree::beneath(rustix::process::getpid()));
        let tree = tree.transpose().step(PROCESSES, "open /proc")?;
        let subreapers = self.subreapers.clone();
        Ok(Box::new(move |event, thread| {
            let id = tree.as_ref().map_or(Some(0), |tree| {
                let known = lock(&subreapers);
                tree.ancestors(thread)
                    .find_map(|pid| known.get(&pid).copied())
            });
            let _ = channel.send(&FromInit::Guarded(id, event));
        }))
    }
}
