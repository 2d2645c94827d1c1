//! Starts work on another processor.
//!
//! The kernel often queues a new task behind its maker, and moves it to an idle processor only
//! milliseconds later. By then a sandbox's start is over.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Calls `set` with all but this thread's processor, and then with all.
fn away_and_back(set: impl Fn(&CpuSet)) {
    let Ok(all) = sched_getaffinity(None) else {
        return;
    };
    let (mut others, own) = (all, sched_getcpu());
    if own < CpuSet::MAX_CPU && all.count() > 1 {
        others.unset(own);
        set(&others);
        set(&all);
    }
}

/// `task` must be this thread's child, and must start no task of its own meanwhile.
pub fn move_away(task: Pid) {
    away_and_back(|set| _ = sched_setaffinity(Some(task), set));
}

/// Leaves this processor to the thread that has just been started.
pub fn step_aside() {
    away_and_back(|set| _ = sched_setaffinity(None, set));
}
