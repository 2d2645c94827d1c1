//! Starts work on another processor.
//!
//! The kernel often queues a new task behind its maker, and moves it to an idle processor only
//! milliseconds later. By then a sandbox's start is over. As often it chooses well, so it is the new task
//! that is moved: a maker that left instead could land on top of it.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// `task` must be this thread's child or its new thread, and must start no task of its own meanwhile.
pub fn move_away(task: Pid) {
    for set in away_and_back().iter().flatten() {
        let _ = sched_setaffinity(Some(task), set);
    }
}

/// The same for a thread whose id is not known.
pub fn move_thread_away<T>(thread: &JoinHandle<T>) {
    for set in away_and_back().iter().flatten() {
        // SAFETY: the handle keeps the thread from being joined or detached. A `CpuSet` is the kernel's
        // mask, of which no more than its size is read.
        unsafe {
            let mask = std::ptr::from_ref(set).cast();
            libc::pthread_setaffinity_np(thread.as_pthread_t() as _, size_of::<CpuSet>(), mask)
        };
    }
}

fn away_and_back() -> Option<[CpuSet; 2]> {
    let all = sched_getaffinity(None).ok()?;
    let (mut others, own) = (all, sched_getcpu());
    (own < CpuSet::MAX_CPU && all.count() > 1).then(|| {
        others.unset(own);
        [others, all]
    })
}
