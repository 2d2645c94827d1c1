//! The way to a running template.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::{Backend, Control};
use fumehood_sys::channel::Fd;
use rustix::thread::LinkNameSpaceType;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Template {
    /// Where in a fork's memory its list of calls will be.
    pub(super) buffer: u64,
    pub(super) requests: Fd,
    /// A template can enter only namespaces beneath this, and has no capability outside it.
    pub(super) user_namespace: Fd,
}

impl Template {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            buffer: self.buffer,
            requests: Fd::copy_of(&self.requests)?,
            user_namespace: Fd::copy_of(&self.user_namespace)?,
        })
    }

    pub(crate) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.requests.as_fd(), self.user_namespace.as_fd()]
    }

    /// Moves the supervisor to where the sandbox that it makes will be in the template's reach.
    pub(crate) fn stand_above(&self, plan: &Plan) -> Result<(), Refusal> {
        check(plan).and_then(|()| enter(&self.user_namespace))
    }
}

pub fn enter(user_namespace: &Fd) -> Result<(), Refusal> {
    rustix::thread::move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User))
        .step(Control::Processes, "enter the template's user namespace")
}

pub fn check(plan: &Plan) -> Result<(), Refusal> {
    // Landlock lets the guard read the memory of init's own descendants, and of no other process.
    let obstacle = if plan.backend != Backend::Namespaces {
        "the landlock backend can confine only what it starts itself"
    } else if plan.view.has_writable_grant() {
        "a job could leave code in a write grant for the template to import"
    } else if plan.traps.any() {
        "the guard, which this policy needs, can serve only what init starts itself"
    } else if plan.profile.is_some() {
        "a seccomp profile binds a program from its start"
    } else {
        return Ok(());
    };
    Err(Refusal::request(obstacle))
}
