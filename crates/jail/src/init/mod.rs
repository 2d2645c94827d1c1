//! The first process of a sandbox. It builds the walls around itself, so what it reads back about
//! itself holds for the command that inherits them.

mod landlock;
mod lockdown;
mod masks;
mod namespaces;
mod reaper;
mod root;
mod routes;
mod stdio;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::Control;
use rustix::fs::{CWD, OFlags};
use rustix::process::Signal;

use crate::channel::{FromInit, InitEnd, ToInit};
use crate::guard;
use crate::identity::Identity;
use crate::plan::{Plan, SCRATCH};
use crate::refusal::{Refusal, Step};
use crate::sources::Trees;
use crate::sys::files;
use crate::sys::process::Forked;
use crate::sys::signal::{self, Signals};
pub use namespaces::{AT_BIRTH, Namespaces};
pub use stdio::Stream;

/// All that init takes from the supervisor.
pub struct Inheritance<'a> {
    pub plan: &'a Plan,
    pub identity: &'a Identity,
    pub outside: Namespaces,
    pub trees: Trees,
    pub cgroup_entrances: Vec<OwnedFd>,
    pub has_pids_cgroup: bool,
    pub streams: [Stream; 3],
    /// The run's timer. Init heeds it too, in case the supervisor is stopped.
    pub deadline: BorrowedFd<'a>,
    /// Leads to the gate, if the policy has network.
    pub link: Option<OwnedFd>,
}

pub fn main(forked: Forked, channel: &InitEnd, inheritance: Inheritance<'_>) -> i32 {
    match run(forked, channel, inheritance) {
        Ok(()) => 0,
        Err(refusal) => {
            let _ = channel.send(&FromInit::Failed(refusal));
            125
        }
    }
}

fn run(forked: Forked, channel: &InitEnd, inheritance: Inheritance<'_>) -> Result<(), Refusal> {
    let Inheritance {
        plan,
        identity,
        outside,
        trees,
        cgroup_entrances,
        has_pids_cgroup,
        streams,
        deadline,
        link,
    } = inheritance;
    let mut keep = vec![channel.as_fd(), deadline];
    keep.extend(trees.values().chain(&cgroup_entrances).map(AsFd::as_fd));
    let link = link.as_ref().map(AsFd::as_fd);
    keep.extend(link);
    keep.extend(streams.iter().filter_map(Stream::descriptor));
    forked
        .close_all_but(&keep)
        .step(Control::Privileges, "close inherited descriptors")?;
    for entrance in cgroup_entrances {
        rustix::io::write(entrance, b"0").step(Control::Processes, "join the run's cgroup")?;
    }

    let unshared = namespaces::unshare_the_rest()?;
    if !matches!(await_word(channel)?, ToInit::Mapped) {
        return Ok(());
    }
    let root = root::build(plan, identity, trees)?;
    let terminal = stdio::adopt(streams)?;
    // Before the guard's thread is born, which would otherwise be handed these and drop them.
    signal::block(&[Signal::TTOU, Signal::TTIN]);
    let children =
        Signals::take(&[Signal::CHILD]).step(Control::Processes, "watch for children")?;

    // A failure from here on is a finding. The supervisor decides whether it was waived.
    let mut findings = vec![
        (Control::Identity, lockdown::confirm_identity(identity)),
        (
            Control::Network,
            unshared.and_then(|()| {
                let report = namespaces::confirm_network(&outside)?;
                link.map_or(Ok(()), |link| routes::lead_to_gate(link, &plan.network))?;
                Ok(report)
            }),
        ),
        (Control::Processes, namespaces::confirm_processes(&outside)),
        (Control::Environment, lockdown::forget_environment(plan)),
        (Control::Disk, lockdown::limit_disk(plan)),
    ];
    // The rlimit would refuse a fork first, and unlike the cgroup it keeps no count of refusals.
    findings.extend(
        (!has_pids_cgroup).then(|| (Control::Tasks, lockdown::limit_tasks(plan, identity))),
    );
    let dropped = lockdown::drop_privileges(plan, identity);
    findings.push((Control::Filesystem, root.seal(plan)));
    let guarded = plan.traps.any().then(|| guard::start(plan, channel));
    let installed = guarded.clone().and_then(Result::ok);
    findings.push((
        Control::Syscalls,
        lockdown::filter_system_calls(plan, installed),
    ));
    findings.extend(guarded.filter(|_| plan.traps.writes).map(|started| {
        (
            Control::Filesystem,
            started.and_then(|_| guard::confirm_writes()),
        )
    }));
    findings.extend(
        (plan.profile.iter())
            .map(|profile| (Control::Syscalls, lockdown::confirm_profile(profile))),
    );
    findings.push((
        Control::Privileges,
        dropped.and_then(|()| lockdown::confirm_privileges(identity)),
    ));

    let open = |path| {
        files::open(CWD, path, OFlags::RDONLY).step(Control::Processes, format_args!("open {path}"))
    };
    let (master, terminal) = terminal.unzip();
    let for_supervisor: Vec<OwnedFd> = [open("/proc")?, open(SCRATCH)?]
        .into_iter()
        .chain(master)
        .collect();
    let borrowed: Vec<BorrowedFd<'_>> = for_supervisor.iter().map(AsFd::as_fd).collect();
    channel
        .send_with(&FromInit::Ready(findings), &borrowed)
        .step(Control::Processes, "report to the supervisor")?;
    drop(for_supervisor);

    if matches!(await_word(channel)?, ToInit::Start) {
        // The command has started, so an error is no longer a refusal. Exiting ends the tree.
        let _ = reaper::Reaper {
            channel,
            children,
            deadline,
            link,
            terminal,
        }
        .run(plan);
    }
    Ok(())
}

fn await_word(channel: &InitEnd) -> Result<ToInit, Refusal> {
    let word = channel
        .receive()
        .step(Control::Processes, "hear from the supervisor")?;
    word.map(|(word, _)| word)
        .ok_or_else(|| Refusal::request("the supervisor is gone"))
}
