//! What the guard does in place of namespaces, for a command that runs among the host's own files,
//! processes and sockets.

mod filter;
mod processes;
mod segments;
mod sockets;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use fumehood_policy::Denial;
use syscalls::Sysno;

use crate::caller::Caller;
use crate::event::NEEDS_NAMESPACES;
use crate::judge::Judge;
use crate::reach;
use fumehood_plan::Plan;
use fumehood_plan::seccomp::Table;
use fumehood_sys::notify::{Answer, Call, Listener};
use fumehood_sys::tree::Tree;
use sockets::Sockets;
pub use sockets::{confirm as confirm_sockets, has_listener, judge as judge_sockets};

pub struct Host {
    pub(crate) tree: Tree,
    sockets: Sockets,
    segments: segments::Segments,
    /// Otherwise the guard judges signals.
    landlock_scopes_signals: bool,
}

impl Host {
    pub fn new(
        plan: &Plan,
        link: Option<OwnedFd>,
        landlock_scopes_signals: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            tree: Tree::beneath(rustix::process::getpid())?,
            sockets: Sockets::new(plan, link),
            segments: segments::Segments::new(plan),
            landlock_scopes_signals,
        })
    }

    pub(crate) fn trap(&self, table: &mut Table) {
        filter::trap(table, self.landlock_scopes_signals);
    }

    pub(crate) fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.watched()
    }

    pub(crate) fn attend(&mut self) {
        self.sockets.attend();
    }

    /// `None` for a call that is about files. Otherwise the answer, unless the call has to wait.
    pub(crate) fn handle(
        &mut self,
        judge: &Judge,
        caller: &Caller<'_>,
        listener: &Listener,
        call: &Call,
    ) -> Option<rustix::io::Result<Option<Answer>>> {
        let name = Sysno::new(call.number as usize)?;
        if name == Sysno::ioctl {
            return Some(reach::open_other_side(caller, call.arguments).map(Some));
        }
        if segments::CALLS.contains(&name) {
            return Some(self.segments.handle(caller, name).map(Some));
        }
        if filter::MAKING_SHARED_IPC.contains(&name) {
            let rule =
                "without namespaces, semaphore sets and message queues would be the whole host's";
            judge.refuse(Denial::new("call", name.name(), rule, NEEDS_NAMESPACES));
            return Some(Err(rustix::io::Errno::PERM));
        }
        let context = sockets::Context {
            judge,
            caller,
            tree: &self.tree,
            listener,
            call,
        };
        match processes::judge(&self.tree, judge, name, call.arguments) {
            Some(judged) => Some(judged.map(|()| Some(Answer::Continue))),
            None => self.sockets.handle(&context, name),
        }
    }
}
