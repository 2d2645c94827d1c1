//! Starts work on another processor.
//!
//! The kernel often queues a new task behind its maker, and moves it to an idle processor only
//! milliseconds later. By then a sandbox's start is over. As often it chooses well, so it is the new task
//! that is moved: a maker that left instead could land on top of it.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// `task` must be this thread's child or its new thread, and must start no task of its own meanwhile.
pub fn move_away(task: Pid) {
    let Ok(all) = sched_getaffinity(None) else {
        return;
    };
    let (mut others, own) = (all, sched_getcpu());
    if own < CpuSet::MAX_CPU && all.count() > 1 {
        others.unset(own);
        let _ = sched_setaffinity(Some(task), &others);
        let _ = sched_setaffinity(Some(task), &all);
    }
}
