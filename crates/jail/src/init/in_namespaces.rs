//! Init under the `namespaces` backend.
//!
//! Mounts and a network namespace are the two slow steps, so a second thread builds the root while
//! this one does the rest. The threads share their mounts, but not their credentials or filters.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use fumehood_policy::{Control, ControlReport};
use rustix::fs::{CWD, OFlags};
use rustix::stdio::{stderr, stdin, stdout};

use super::reaper::Reaper;
use super::{Init, Namespaces, Stream, lockdown, namespaces, root, routes, stdio};
use crate::channel::FromInit;
use crate::plan::Purpose;
use crate::refusal::{Finding, Refusal, Step};
use crate::sources::Trees;
use crate::sys::files;
use crate::tree::Tree;
use crate::{guard, warm};

pub fn run(
    init: &Init<'_>,
    outside: &Namespaces,
    trees: Trees,
    streams: [Stream; 3],
) -> Result<(), Refusal> {
    let Init { plan, identity, .. } = *init;
    let processes = Control::Processes;
    namespaces::leave_the_hosts_mounts().map_err(Refusal::blocked)?;
    // The id maps are written by then.
    init.await_word()?;
    let (built, mut walls) = std::thread::scope(|scope| {
        let (give_trees, opened_trees) = mpsc::sync_channel(1);
        let (tell_moved, moved) = mpsc::sync_channel(1);
        let build = move || {
            let empty = root::make_empty(plan, identity)?;
            init.tell(&FromInit::Built, &[])?;
            let trees = opened_trees
                .recv()
                .step(Control::Filesystem, "open the host's folders")?;
            let mounts = root::fill(empty, plan, trees, |old| drop(tell_moved.send(old)))?;
            Ok((mounts, lockdown::forbid_user_namespaces(identity)))
        };
        let builder = std::thread::Builder::new()
            .spawn_scoped(scope, build)
            .step(processes, "start a thread")?;
        let _ = give_trees.send(root::open_trees(&plan.view, trees)?);
        let walls = confine_this_thread(init, outside, streams, &moved);
        let built: Result<_, Refusal> = builder
            .join()
            .unwrap_or_else(|_| Err(Refusal::of(processes, "a thread failed")));
        // Its failure is the cause of any that waiting for it ended in.
        Ok::<_, Refusal>((built?, walls?))
    })?;

    let ((mounts, nesting), limits_tasks) = (built, walls.limits_tasks);
    let mut findings = vec![(Control::Filesystem, Ok(mounts))];
    findings.append(&mut walls.findings);
    let (master, terminal) = walls.terminal.unzip();
    await_being_alone()?;
    // The rlimit would refuse a fork first, and unlike the cgroup it keeps no count of refusals.
    findings
        .extend((!limits_tasks).then(|| (Control::Tasks, lockdown::limit_tasks(plan, identity))));
    match walls.filtered {
        Some(report) => findings.push((Control::Syscalls, report)),
        None => {
            let guarded =
                guard::start(plan, init.channel, None).and_then(guard::Started::filter_this_thread);
            findings.push((
                Control::Syscalls,
                lockdown::filter_system_calls(plan, guarded.as_ref().ok().copied()),
            ));
            findings.push((
                Control::Filesystem,
                guarded.and_then(|_| guard::confirm_writes(plan)),
            ));
        }
    }
    findings.extend(lockdown::confirm_profile(plan));
    findings.push((
        Control::Privileges,
        walls.dropped.and(nesting).and_then(|nesting| {
            lockdown::confirm_privileges(lockdown::Held::read()?, nesting, true)
        }),
    ));

    let proc = || files::open(CWD, "/proc", OFlags::RDONLY).step(processes, "open /proc");
    let scratch =
        files::open(CWD, &plan.view.scratch, OFlags::RDONLY).step(processes, "open the scratch")?;
    let reaper = Reaper {
        init,
        tree: Tree::of_namespace(proc()?),
        terminal,
    };
    if plan.purpose == Purpose::Warm {
        offer_walls(init, walls.layer)?;
    }
    if let Some(order) = init.submit(findings, [proc()?, scratch].into_iter().chain(master))? {
        reaper.serve(reaper.start(order, None)?);
    }
    Ok(())
}

/// What the first thread has done while the second built the root.
struct Walls {
    findings: Vec<Finding>,
    limits_tasks: bool,
    dropped: Result<(), Refusal>,
    /// `None` if the filter waits for a guard, which must be born inside Landlock and outside it.
    filtered: Option<Result<ControlReport, Refusal>>,
    layer: Option<OwnedFd>,
    terminal: Option<(OwnedFd, OwnedFd)>,
}

fn confine_this_thread(
    init: &Init<'_>,
    outside: &Namespaces,
    streams: [Stream; 3],
    moved: &mpsc::Receiver<OwnedFd>,
) -> Result<Walls, Refusal> {
    let Init { plan, identity, .. } = *init;
    lockdown::assume(identity)?;
    // A failure in a finding is for the supervisor to judge, since it may be waived.
    let network = namespaces::leave_the_hosts_network(outside).and_then(|report| {
        (init.link).map_or(Ok(()), |link| routes::lead_to_gate(link, &plan.network))?;
        Ok(report)
    });
    let limits_tasks = init.join_cgroups()?;
    namespaces::hide_the_hosts_cgroups()?;
    let dropped = lockdown::drop_bounding_set().and(lockdown::drop_privileges(plan));
    let filtered = (!plan.traps.any()).then(|| lockdown::filter_system_calls(plan, None));

    let host_root = (moved.recv()).step(Control::Filesystem, "move to the new root")?;
    let terminal = stdio::adopt(streams)?;
    let mut findings = vec![
        (Control::Identity, lockdown::confirm_identity(identity)),
        (Control::Network, network),
        (Control::Processes, namespaces::confirm_processes(outside)),
        (Control::Environment, lockdown::forget_environment(plan)),
        (Control::Disk, lockdown::limit_scratch(plan)),
        (Control::Disk, lockdown::limit_file_size(plan)),
    ];
    let (sealed, layer) = match root::seal(plan, host_root) {
        Ok((report, layer)) => (Ok(report), layer),
        Err(refusal) => (Err(refusal), None),
    };
    findings.push((Control::Filesystem, sealed));
    Ok(Walls {
        findings,
        limits_tasks,
        dropped,
        filtered,
        layer,
        terminal,
    })
}

fn offer_walls(init: &Init<'_>, layer: Option<OwnedFd>) -> Result<(), Refusal> {
    let open = |kind| files::open(CWD, format!("/proc/self/ns/{kind}"), OFlags::RDONLY);
    let namespaces: Vec<OwnedFd> = (warm::NAMESPACES.iter().map(open).collect::<Result<_, _>>())
        .step(Control::Processes, "open init's namespaces")?;
    let walls = (namespaces.iter().map(AsFd::as_fd))
        .chain([stdin(), stdout(), stderr()])
        .chain(layer.as_ref().map(AsFd::as_fd));
    let limits = lockdown::lowered_limits();
    init.tell(&FromInit::Walls { limits }, &Vec::from_iter(walls))
}

/// A joined thread runs no more, but for a moment it still counts as one of the run's tasks.
fn await_being_alone() -> Result<(), Refusal> {
    while crate::sys::process::thread_count().step(Control::Processes, "count init's threads")? > 1
    {
        std::thread::yield_now();
    }
    Ok(())
}
