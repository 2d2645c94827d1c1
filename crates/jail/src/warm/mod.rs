//! Runs a Python job as a fork of a template: an interpreter that has made its imports.
//!
//! Init builds and confirms the walls as for any job. The fork then takes on those very walls, by
//! making a list of [`calls`] that the supervisor writes, and becomes init's child. The supervisor
//! compares the [`fork`] with init through /proc, and only then asks for the job.

mod calls;
mod fork;
mod keeper;

use std::os::fd::{AsFd, OwnedFd};

use fumehood_policy::{Backend, Control};
use rustix::thread::LinkNameSpaceType;

use crate::plan::Plan;
use crate::refusal::{Refusal, Step};
pub use keeper::keep_template;

/// The template enters the first for its fork. The fork enters the rest, in this order.
pub const NAMESPACES: [&str; 7] = ["pid", "user", "mnt", "net", "ipc", "uts", "cgroup"];

pub struct Template {
    buffer: u64,
    requests: OwnedFd,
    /// An ordinary user's template can enter only namespaces beneath its own.
    user_namespace: Option<OwnedFd>,
}

impl Template {
    pub fn new(buffer: u64, descriptors: Vec<OwnedFd>) -> Option<Self> {
        let mut descriptors = descriptors.into_iter();
        Some(Self {
            buffer,
            requests: descriptors.next()?,
            user_namespace: descriptors.next(),
        })
    }

    /// Moves the supervisor to where the sandbox that it makes will be in the template's reach.
    pub fn stand_above(&self, plan: &Plan) -> Result<(), Refusal> {
        check(plan)?;
        self.user_namespace.as_ref().map_or(Ok(()), enter)
    }
}

fn enter(user_namespace: &OwnedFd) -> Result<(), Refusal> {
    rustix::thread::move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User))
        .step(Control::Processes, "enter the template's user namespace")
}

fn check(plan: &Plan) -> Result<(), Refusal> {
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
