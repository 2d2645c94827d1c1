//! A process that builds a root once, and forks each init of one supervisor into a copy of it.
//!
//! It is forked before its supervisor has seen any job, so no job's data is in a later init's memory.
//! The sandboxes come one after another. They share its user namespace, its host uid and its read-only mounts.

use std::cell::OnceCell;
use std::os::fd::{AsFd, BorrowedFd};

use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::Control;
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::process::{self, Child, Forked};
use serde::{Deserialize, Serialize};

use super::init::{in_a_shared_root, on_a_thread};
use crate::identity::Identity;
use crate::init::namespaces::{self, Identities};
use crate::init::shared_root::SharedRoot;
use crate::init::{self, Inheritance, root};
use crate::protocol::InitEnd;
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;

#[derive(Serialize, Deserialize)]
struct Order {
    channel: InitEnd,
    /// The v2 group to be born in.
    cgroup: Option<Fd>,
}

/// Init's process id.
type Answer = Result<i32, Refusal>;

/// It is started for the first sandbox. All must have the same plan, with no gate, terminal or store.
#[derive(Default)]
pub struct Zygote(OnceCell<Running>);

struct Running {
    identity: Identity,
    orders: End<Order, Answer>,
    _process: Child,
}

impl Zygote {
    pub fn identity(&self) -> Option<Identity> {
        self.0.get().map(|running| running.identity)
    }

    /// Returns init, which is the caller's child.
    pub fn fork(
        &self,
        inheritance: Inheritance<'_>,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> Result<Child, Refusal> {
        let Running { orders, .. } = match self.0.get() {
            Some(running) => running,
            None => {
                let running = start(inheritance.plan, inheritance.identity, inheritance.trees)?;
                self.0.get_or_init(|| running)
            }
        };
        let ask = || {
            orders.send(&Order {
                channel: inheritance.channel,
                cgroup: cgroup.map(Fd::copy_of).transpose()?,
            })?;
            orders.receive()
        };
        let answer = ask().step(PROCESSES, "reach the zygote")?;
        let pid = answer.unwrap_or_else(|| Err(Refusal::of(PROCESSES, "the zygote has ended")))?;
        Child::new(pid.into()).step(PROCESSES, "take over init")
    }
}

fn start(plan: &Plan, identity: &Identity, trees: Trees) -> Result<Running, Refusal> {
    let mut outside = Identities::of_this_process()?;
    outside.is_user_reused = true;
    let (orders, its_end) = channel::pair().step(PROCESSES, "make a channel")?;
    let main = move |forked| match serve(forked, plan, identity, &outside, trees, &its_end) {
        Ok(()) => 0,
        Err(refusal) => its_end.send(&Err(refusal)).map_or(125, |()| 1),
    };
    let process = process::fork(libc::CLONE_NEWUSER | libc::CLONE_NEWNS, None, main);
    let process = process.step(PROCESSES, "start the zygote")?;
    identity.write_maps(process.pid())?;
    Ok(Running {
        identity: *identity,
        orders,
        _process: process,
    })
}

fn serve(
    forked: Forked,
    plan: &Plan,
    identity: &Identity,
    outside: &Identities,
    trees: Trees,
    orders: &End<Answer, Order>,
) -> Result<(), Refusal> {
    let keep = trees.values().map(AsFd::as_fd).chain([orders.as_fd()]);
    (forked.close_all_but(&Vec::from_iter(keep))).step(PROCESSES, "close descriptors")?;
    let receive = || orders.receive().step(PROCESSES, "hear from the supervisor");
    // The id maps are written by then.
    let mut next = receive()?;
    let root = build(plan, identity, trees)?;
    while let Some(Order { channel, cgroup }) = next {
        let inheritance = Inheritance {
            plan,
            identity,
            channel,
            trees: Trees::new(),
            wants_terminal: false,
            link: None,
            lock: None,
        };
        let main = |forked| {
            init::main(Some(forked), inheritance, |init, _| {
                in_a_shared_root(init, outside, &root)
            })
        };
        let flags = libc::CLONE_NEWPID | libc::CLONE_PARENT;
        let init = process::fork(flags, cgroup.as_ref().map(AsFd::as_fd), main);
        let pid = init.step(PROCESSES, "create a pid namespace")?.release();
        drop(cgroup);
        (orders.send(&Ok(pid.as_raw_pid()))).step(PROCESSES, "reach the supervisor")?;
        next = receive()?;
    }
    Ok(())
}

/// Building takes on the command's uid. This thread keeps its own, which may fork into a cgroup.
fn build<'a>(plan: &'a Plan, identity: &Identity, trees: Trees) -> Result<SharedRoot<'a>, Refusal> {
    namespaces::make_mounts_private()?;
    let trees = root::open_trees(&plan.view, trees)?;
    process::share_one_heap();
    let build = || SharedRoot::build(plan, identity, trees);
    on_a_thread(build, || Ok(())).map(|(root, ())| root)
}
