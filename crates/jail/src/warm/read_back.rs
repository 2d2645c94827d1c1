//! Confirms that a fork stands where init does, by what /proc shows of both.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;

use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::{Plan, environment};
use fumehood_policy::Control;
use fumehood_sys::files;
use rustix::fs::{AtFlags, OFlags};

use crate::init::privileges;

/// Lines of /proc/PID/status that must be the same for the fork as for init.
const AS_FOR_INIT: &[&str] = &[
    "Uid:",
    "Gid:",
    "Groups:",
    "CapInh:",
    "CapPrm:",
    "CapEff:",
    "CapBnd:",
    "CapAmb:",
    "NoNewPrivs:",
    "Seccomp:",
];

/// Each thing that was compared, and whether it is as it should be.
pub type Checks = Vec<(&'static str, bool)>;

/// `more` is given the fork's folder in `proc`.
pub fn confirm_fork(
    plan: &Plan,
    proc: &OwnedFd,
    [init, fork]: [i32; 2],
    more: impl FnOnce(&OwnedFd) -> io::Result<Checks>,
) -> Result<(), Refusal> {
    let control = Control::Processes;
    let checks = files::open(proc, fork.to_string(), OFlags::PATH)
        .and_then(|fork| Ok([compare(plan, proc, init, &fork)?, more(&fork)?].concat()))
        .step(control, "examine the template's fork")?;
    checks.into_iter().try_for_each(|(what, holds)| {
        confirm(
            control,
            holds,
            format_args!("the fork is not as it should be in {what}"),
        )
    })
}

/// What those checks add to the evidence for a control.
pub fn evidence(control: Control) -> Option<&'static str> {
    Some(match control {
        Control::Identity => "the fork's ids read as init's",
        Control::Privileges => {
            "the fork's capabilities and NoNewPrivs read as init's, and it held only /dev/null and the socket that it closes before the job"
        }
        Control::Environment => "the fork's /proc entry lists just those variables",
        Control::Memory | Control::Tasks | Control::Cpu | Control::Disk => {
            "the fork's cgroups and rlimits read as init's"
        }
        _ => return None,
    })
}

fn compare(plan: &Plan, proc: &OwnedFd, init: i32, fork: &OwnedFd) -> io::Result<Checks> {
    let both = |name| {
        io::Result::Ok((
            files::read(fork, name)?,
            files::read(proc, format!("{init}/{name}"))?,
        ))
    };
    let (status, of_init) = both("status")?;
    let mut checks = Vec::from_iter(AS_FOR_INIT.iter().map(|key| {
        let [own, wanted] =
            [&status, &of_init].map(|text| text.lines().find(|line| line.starts_with(key)));
        (*key, own.is_some() && own == wanted)
    }));
    // Of the template's filter and the sandbox's, init has one and the fork both.
    let filters = files::number_after(&of_init, "Seccomp_filters:").map(|count| count + 1);
    let numbers = [
        ("PPid:", init.try_into().ok()),
        ("Threads:", Some(1)),
        ("Seccomp_filters:", filters),
    ];
    for (key, wanted) in numbers {
        checks.push((
            key,
            wanted.is_some() && files::number_after(&status, key) == wanted,
        ));
    }
    checks.push((
        "its environment",
        has_environment(plan, &files::read(fork, "environ")?),
    ));
    checks.push(("cgroup", both("cgroup").map(|(own, its)| own == its)?));
    checks.push(("limits", both("limits").map(has_limits)?));
    let open = files::numbered_entries(files::open(fork, "fd", OFlags::RDONLY)?)?;
    let is_null = |name| {
        rustix::fs::statat(fork, name, AtFlags::empty()).is_ok_and(|it| files::is_null_device(&it))
    };
    let has_no_streams = ["fd/0", "fd/1", "fd/2"].into_iter().all(is_null);
    checks.push(("its descriptors", open == [0, 1, 2, 3] && has_no_streams));
    Ok(checks)
}

/// The template has one more entry on its `PYTHONPATH`, which it takes off again before any import.
fn has_environment(plan: &Plan, seen: &str) -> bool {
    let planned = plan
        .environment
        .iter()
        .filter(|it| environment::split(it).0 != "PYTHONPATH");
    let seen = seen
        .split_terminator('\0')
        .filter(|it| !it.starts_with("PYTHONPATH="));
    BTreeSet::from_iter(seen.map(Cow::from)) == planned.map(|it| it.to_string_lossy()).collect()
}

/// All but that on descriptors are init's.
fn has_limits((own, of_init): (String, String)) -> bool {
    let is_as_wanted = |(own, of_init): (&str, &str)| {
        let descriptors = own.strip_prefix("Max open files");
        match descriptors
            .and_then(|it| privileges::descriptors_of_a_client().map(|most| (it, most)))
        {
            Some((both, most)) => {
                (both.split_whitespace().take(2)).all(|it| it.parse() == Ok(most))
            }
            None => own == of_init,
        }
    };
    own.lines().count() == of_init.lines().count()
        && own.lines().zip(of_init.lines()).all(is_as_wanted)
}
