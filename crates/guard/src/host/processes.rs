//! Calls that are aimed at a process. Their targets are in registers, so they can be let through.

use fumehood_policy::Denial;
use rustix::io::{Errno, Result};
use syscalls::Sysno;

use crate::judge::Judge;
use fumehood_sys::tree::Tree;

const GROUP_FIELD: usize = 5;

/// What a user may do to its own processes, and Landlock leaves alone. Some take the kind of their
/// target first, which must be the number given: that for one process.
pub const AIMED: &[(Sysno, Option<u32>)] = &[
    (Sysno::prlimit64, None),
    (Sysno::sched_setaffinity, None),
    (Sysno::sched_setattr, None),
    (Sysno::sched_setparam, None),
    (Sysno::sched_setscheduler, None),
    (Sysno::setpriority, Some(0)),
    (Sysno::ioprio_set, Some(1)),
];

pub const SIGNALLING: &[Sysno] = &[
    Sysno::kill,
    Sysno::tkill,
    Sysno::tgkill,
    Sysno::rt_sigqueueinfo,
    Sysno::rt_tgsigqueueinfo,
];

/// `None` for any other call.
pub fn judge(
    tree: &Tree,
    judge: &Judge,
    call: Sysno,
    [first, second, third, ..]: [u64; 6],
) -> Option<Result<()>> {
    let target = match AIMED.iter().find(|(aimed, _)| *aimed == call) {
        Some((_, Some(_))) => second,
        Some((_, None)) => first,
        None if call == Sysno::fcntl => third,
        None => SIGNALLING.contains(&call).then_some(first)?,
    } as i32;
    let is_in_group = |pid| tree.stat_field(pid, GROUP_FIELD) == Some(target.unsigned_abs().into());
    let belongs = match target {
        0 => Some(true),
        1.. => tree.holds(target),
        // `kill` takes -1 for every process.
        -1 => Some(false),
        // A group is within one session, and the run's sessions are its own.
        _ => tree.descendants().any(is_in_group).then_some(true),
    };
    Some(match belongs {
        Some(true) => Ok(()),
        Some(false) => {
            if judge.explains {
                judge.refuse(Denial::new(
                    "call",
                    call.name(),
                    "it was aimed at a process outside the sandbox",
                    "none: no policy allows that",
                ));
            }
            Err(Errno::PERM)
        }
        None => Err(Errno::SRCH),
    })
}
