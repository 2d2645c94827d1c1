//! The first process of a sandbox. It builds the walls around itself, so what it reads back about
//! itself holds for the command that inherits them.

mod fetch;
mod in_namespaces;
mod landlock;
mod lockdown;
mod masks;
pub mod namespaces;
mod on_host;
mod reaper;
pub mod root;
mod routes;
pub mod stdio;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::Control;
use rustix::process::{Pid, Signal};

use crate::channel::{FromInit, InitEnd, ToInit};
use crate::identity::Identity;
use crate::plan::Plan;
use crate::refusal::{Finding, Refusal, Step};
use crate::sources::Trees;
use crate::sys::process::Forked;
use crate::sys::signal::{self, Signals};
pub use namespaces::{AT_BIRTH, Namespaces};
use reaper::Order;
pub use root::DEVICES;
pub use stdio::Stream;

/// All that init takes from the supervisor.
pub struct Inheritance<'a> {
    pub plan: &'a Plan,
    pub identity: &'a Identity,
    /// The host's namespaces, if init is born in new ones.
    pub outside: Option<Namespaces>,
    pub trees: Trees,
    pub streams: [Stream; 3],
    /// The run's timer. Init heeds it too, in case the supervisor is stopped.
    pub deadline: BorrowedFd<'a>,
    /// Leads to the gate, if the policy has network.
    pub link: Option<OwnedFd>,
}

/// What either backend works with.
struct Init<'a> {
    plan: &'a Plan,
    identity: &'a Identity,
    channel: &'a InitEnd,
    children: Signals,
    deadline: BorrowedFd<'a>,
    link: Option<BorrowedFd<'a>>,
}

pub fn main(forked: Forked, channel: &InitEnd, inheritance: Inheritance<'_>) -> i32 {
    match run(forked, channel, inheritance) {
        Ok(()) => 0,
        Err(refusal) => {
            let _ = channel.send(&FromInit::Failed(refusal));
            125
        }
    }
}

fn run(forked: Forked, channel: &InitEnd, inheritance: Inheritance<'_>) -> Result<(), Refusal> {
    let Inheritance {
        plan,
        identity,
        outside,
        trees,
        streams,
        deadline,
        link,
    } = inheritance;
    let link = link.as_ref().map(AsFd::as_fd);
    let mut keep = vec![channel.as_fd(), deadline];
    keep.extend(trees.values().map(AsFd::as_fd).chain(link));
    keep.extend(plan.presence.descriptors());
    keep.extend(streams.iter().filter_map(Stream::descriptor));
    forked
        .close_all_but(&keep)
        .step(Control::Privileges, "close inherited descriptors")?;
    // Before any thread is born, which would otherwise be handed these and drop them.
    signal::block(&[Signal::TTOU, Signal::TTIN, Signal::XFSZ]);
    let children =
        Signals::take(&[Signal::CHILD]).step(Control::Processes, "watch for children")?;
    let init = Init {
        plan,
        identity,
        channel,
        children,
        deadline,
        link,
    };
    match outside {
        Some(outside) => in_namespaces::run(&init, &outside, trees, streams),
        None => on_host::run(&init, streams),
    }
}

impl Init<'_> {
    fn await_word(&self) -> Result<(ToInit, Vec<OwnedFd>), Refusal> {
        let word = self
            .channel
            .receive()
            .step(Control::Processes, "hear from the supervisor")?;
        word.ok_or_else(|| Refusal::request("the supervisor is gone"))
    }

    fn tell(&self, word: &FromInit, descriptors: &[BorrowedFd<'_>]) -> Result<(), Refusal> {
        self.channel
            .send_with(word, descriptors)
            .step(Control::Processes, "report to the supervisor")
    }

    /// Moves this thread, and those that it starts later. Returns whether a cgroup limits the tasks.
    fn join_cgroups(&self) -> Result<bool, Refusal> {
        let (ToInit::Join { limits_tasks }, entrances) = self.await_word()? else {
            return Err(Refusal::of(
                Control::Processes,
                "the run's cgroups did not arrive",
            ));
        };
        for entrance in entrances {
            rustix::io::write(entrance, b"0").step(Control::Processes, "join the run's cgroup")?;
        }
        Ok(limits_tasks)
    }

    /// Returns what to start, if the supervisor accepts the findings.
    fn submit(
        &self,
        findings: Vec<Finding>,
        descriptors: impl IntoIterator<Item = OwnedFd>,
    ) -> Result<Option<Order>, Refusal> {
        let descriptors = Vec::from_iter(descriptors);
        self.tell(
            &FromInit::Ready(findings),
            &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)),
        )?;
        drop(descriptors);
        let (ToInit::Start { fork }, descriptors) = self.await_word()? else {
            return Ok(None);
        };
        let mut descriptors = descriptors.into_iter();
        Ok(Some(Order {
            parcel: descriptors.next(),
            fork: fork.and_then(Pid::from_raw).zip(descriptors.next()),
        }))
    }
}
