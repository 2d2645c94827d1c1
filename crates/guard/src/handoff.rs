//! Giving a caller a descriptor.
//!
//! The caller installs it itself while the guard waits, and the kernel would wake each of them on an
//! idle processor, which takes several times as long as the open. So for that moment both are held on
//! the guard's. The caller is let go before its call returns, and never runs its own code while held.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use fumehood_sys::notify::{Answer, Call, Listener};

struct Held {
    thread: Option<Pid>,
    before: CpuSet,
}

impl Held {
    fn on(processor: usize, thread: Option<Pid>) -> Option<Self> {
        let before = sched_getaffinity(thread)
            .ok()
            .filter(|before| processor < CpuSet::MAX_CPU && before.is_set(processor))?;
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(thread, &only)
            .ok()
            .map(|()| Self { thread, before })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = sched_setaffinity(self.thread, &self.before);
    }
}

pub fn give(listener: &Listener, call: &Call, file: OwnedFd, close_on_exec: bool) {
    // One step is quicker before Linux 6.6, but the caller then goes on while this copy is still open.
    let may_be_run = || {
        let writes =
            fcntl_getfl(&file).is_ok_and(|it| it.intersects(OFlags::WRONLY | OFlags::RDWR));
        writes && fstat(&file).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file())
    };
    if !listener.holds_callers || !(listener.switches_directly || may_be_run()) {
        return listener.answer(
            call,
            Answer::Descriptor {
                file,
                close_on_exec,
            },
        );
    }
    let processor = sched_getcpu();
    let held = [None, Pid::from_raw(call.thread)].map(|thread| {
        listener
            .switches_directly
            .then(|| Held::on(processor, thread))
    });
    let added = listener.add(call, file.as_fd(), None, close_on_exec);
    // The caller's `close` must be the last, or a program that it has just written could not run.
    drop((file, held));
    listener.answer(call, added.map_or_else(Answer::Failed, Answer::Number));
}
