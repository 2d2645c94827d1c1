//! What the guard does in place of namespaces, for a command that runs among the host's own files,
//! processes and sockets.

mod filter;
mod processes;
mod reach;
mod sockets;

use std::io;
use std::os::fd::OwnedFd;

use syscalls::Sysno;

use super::caller::Caller;
use super::judge::Judge;
use crate::plan::Plan;
use crate::sys::notify::{Answer, Call, Listener};
use crate::tree::Tree;
pub use reach::{Reach, may_use_terminal};
use sockets::Sockets;
pub use sockets::confirm as confirm_sockets;

pub struct Host {
    tree: Tree,
    sockets: Sockets,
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
            landlock_scopes_signals,
        })
    }

    /// `None` for a call that is about files. Otherwise the answer, unless the call has to wait.
    pub(super) fn handle(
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
