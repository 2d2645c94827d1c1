//! All that differs between the kinds of walls, as the supervisor sees it.

use std::os::fd::OwnedFd;

use fumehood_gate::Inside;
use fumehood_plan::Plan;
use fumehood_plan::refusal::{Finding, Refusal, Step};
use fumehood_policy::Control;
use fumehood_sys::process::{Child, Reaped};
use rustix::process::Pid;

use crate::cgroup::Cgroups;
use crate::identity::Identity;
use crate::init::Inheritance;
use crate::limits::Sampler;
use crate::protocol::{FromInit, Ready, SupervisorEnd};
use crate::sources::Trees;

/// The supervisor's hold on init.
pub trait InitHandle {
    fn pid(&self) -> Pid;

    /// Returns once it is gone, with how it ended if that is known. One that `is_settled` has ended its
    /// tree, and is about to exit.
    fn stop(self: Box<Self>, is_settled: bool) -> Option<Reaped>;

    /// Leaves it to exit by itself.
    fn abandon(self: Box<Self>) {}
}

impl InitHandle for Child {
    fn pid(&self) -> Pid {
        Child::pid(self)
    }

    fn stop(mut self: Box<Self>, is_settled: bool) -> Option<Reaped> {
        if !is_settled {
            self.kill();
        }
        self.reap().ok()
    }

    fn abandon(self: Box<Self>) {
        self.release();
    }
}

pub trait Backend {
    /// Starts on what needs no plan.
    fn begin(&mut self) {}

    /// Makes a plan fit these walls, or says why it cannot.
    fn adapt(&self, _: &mut Plan) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether init can be left to exit by itself, once it has ended its tree and left its cgroups.
    fn may_abandon_init(&self, _: &Plan) -> bool {
        false
    }

    /// Who the command is, and the trees that only the supervisor can open for it.
    fn choose_identity(
        &self,
        plan: &Plan,
        findings: &mut Vec<Finding>,
    ) -> Result<(Identity, Trees), Refusal>;

    /// Starts init, which builds the walls and serves commands.
    fn start_init(
        &mut self,
        inheritance: Inheritance<'_>,
        channel: &SupervisorEnd,
        cgroups: &mut Cgroups,
    ) -> Result<Box<dyn InitHandle>, Refusal>;

    /// Does a part of init's work beside it, once it has been sent its cgroups.
    fn assist_init(&self, _: &Plan, _: &SupervisorEnd) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether the gate listens on published ports. Otherwise the command's own socket does.
    fn gate_publishes(&self) -> bool;

    /// The gate's sockets, from its end of the link to init.
    fn sockets_for_gate(&self, link: OwnedFd) -> std::io::Result<Inside>;

    fn sampler(
        &self,
        plan: &Plan,
        identity: &Identity,
        init: Pid,
        cgroups: &Cgroups,
        ready: &mut Ready,
    ) -> Result<Sampler, Refusal>;

    /// Ends what an init that was killed has left running. Call it once that is reaped.
    fn kill_orphans(&self) {}

    /// Call it once the tree has ended.
    fn remove_files(&self, _: &Plan) {}
}

/// Init's next message while it is building the walls.
pub fn receive(channel: &SupervisorEnd) -> Result<FromInit, Refusal> {
    match channel
        .receive()
        .step(Control::Processes, "hear from init")?
    {
        Some(FromInit::Failed(refusal)) => Err(refusal),
        Some(message) => Ok(message),
        None => Err(Refusal::of(
            Control::Processes,
            "init died while it was building the walls",
        )),
    }
}
