//! The order in which init puts up walls of namespaces and mounts.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use fumehood_guard as guard;
use fumehood_plan::Purpose;
use fumehood_plan::refusal::{Finding, Refusal, Step};
use fumehood_policy::{Control, ControlReport};
use fumehood_sys::channel::Fd;
use fumehood_sys::early::Entered;
use fumehood_sys::files;
use fumehood_sys::tree::Tree;
use fumehood_sys::{process, processors};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Pid;

use crate::identity::Kind;
use crate::init::landlock::{self, Uncovered};
use crate::init::namespaces::{self, Identities, OwnNetwork};
use crate::init::privileges::{self, Held, Remainder};
use crate::init::shared_root::SharedRoot;
use crate::init::stdio::{self, Pty};
use crate::init::{Init, Launcher, Reaper, cgroup_mounts, lockdown, root, routes, stored};
use crate::protocol::{FromInit, Joined, Ready, Walls};
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;
/// The thread that builds the root is the second task of the new pid namespace.
const BUILDER: Option<Pid> = Pid::from_raw(2);

/// A second thread builds the root while the first does the rest. They share their mounts, but not
/// their credentials or filters.
pub fn in_a_new_root(
    init: &Init<'_>,
    outside: &Identities,
    entered: Entered,
    mut trees: Trees,
) -> Result<(), Refusal> {
    let Init { plan, identity, .. } = *init;
    let umask = current_umask();
    namespaces::leave_the_hosts_mounts(entered).map_err(Refusal::blocked)?;
    let stores = root::open_stores(plan, &mut trees)?;
    let (give_trees, opened) = mpsc::sync_channel(1);
    let (tell_moved, moved) = mpsc::sync_channel(1);
    let (give_cgroups, cgroups) = mpsc::sync_channel(1);
    let build = move || {
        let trees = || (opened.recv()).step(Control::Filesystem, "open the host's folders");
        let mounts = root::build(plan, identity, stores, trees, |old| {
            drop(tell_moved.send(old))
        })?;
        let restrained = lockdown::restrain_user_namespace(identity);
        seal(init, mounts, cgroups.recv().ok(), restrained)
    };
    let (built, confined) = on_a_thread(build, move || {
        BUILDER.into_iter().for_each(processors::move_away);
        let network = OwnNetwork::identify(entered);
        // Without a namespace of its own, the setting would be the host's.
        (entered.network).map_or(Ok(()), |()| namespaces::open_low_ports(&plan.network))?;
        // From here the root may move at any moment, and this thread must use no path until it has.
        let _ = give_trees.send(root::open_trees(&plan.view, trees)?);
        let give_cgroups = move |mounts| {
            let _ = give_cgroups.send(mounts);
            Ok(())
        };
        let network = connect(init, outside, network);
        Ok(init.join_cgroups().and_then(|joined| {
            let (lowered, ()) = lower(init, network, joined, give_cgroups)?;
            let host_root = (moved.recv()).step(Control::Filesystem, "move to the new root")?;
            Ok((lowered, confine(init, outside, Uncovered::root(host_root))?))
        }))
    })?;
    // The builder's failure has come first, as the cause of any that waiting for it ended in.
    let (lowered, confined) = confined?;
    serve(init, umask, built, lowered, confined, 0)
}

/// For a fork of the zygote, which has only its own mounts to add.
pub fn in_a_shared_root(
    init: &Init<'_>,
    outside: &Identities,
    root: &SharedRoot<'_>,
) -> Result<(), Refusal> {
    let (umask, entered) = (current_umask(), Entered::new_namespaces());
    namespaces::leave_the_hosts_mounts(entered)?;
    let network = connect(init, outside, OwnNetwork::identify(entered));
    // Unless root made them, only a thread with the caller's uid can join them.
    let joined = init.join_cgroups()?;
    let (mounts, hosts_proc) = root.finish(init.plan, init.identity)?;
    let seal = |cgroups| seal(init, mounts, Some(cgroups), root.restrained.clone());
    let (lowered, built) = lower(init, network, joined, seal)?;
    let confined = confine(init, outside, Uncovered::proc(hosts_proc))?;
    // The zygote keeps its caller's uid, in the same user namespace.
    let others = matches!(init.identity.kind, Kind::Own(_)).into();
    serve(init, umask, built, lowered, confined, others)
}

fn current_umask() -> Mode {
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    umask
}

/// What took capabilities to do in the new root.
struct Built {
    mounts: ControlReport,
    nesting: Result<Option<&'static str>, Refusal>,
    private_copy: Option<OwnedFd>,
}

fn seal(
    init: &Init<'_>,
    mounts: ControlReport,
    cgroups: Option<cgroup_mounts::Detached>,
    restrained: Result<(), Refusal>,
) -> Result<Built, Refusal> {
    cgroups.map_or(Ok(()), |it| cgroup_mounts::attach(init.plan, it))?;
    let nesting = restrained.and_then(|()| lockdown::confirm_no_nesting(init.identity));
    (init.identity.inside.uid == 0)
        .then(root::seal_the_kernels_settings)
        .transpose()?;
    Ok(Built {
        mounts,
        nesting,
        private_copy: stored::pick_copy(init.plan),
    })
}

/// What the first thread does without a path. A failure in a finding is for the supervisor to judge,
/// since it may be waived.
struct Lowered {
    network: Result<ControlReport, Refusal>,
    limits_tasks: bool,
    dropped: Result<(), Refusal>,
    /// `None` if the filter waits for a guard, which must be born inside Landlock and outside it.
    filtered: Option<Result<ControlReport, Refusal>>,
}

fn connect(
    init: &Init<'_>,
    outside: &Identities,
    network: OwnNetwork,
) -> Result<ControlReport, Refusal> {
    let report = namespaces::confirm_network(outside, network)?;
    (init.link).map_or(Ok(()), |link| {
        routes::lead_to_gate(link, &init.plan.network)
    })?;
    Ok(report)
}

/// `attach` is called while this thread still has its capabilities.
fn lower<T>(
    init: &Init<'_>,
    network: Result<ControlReport, Refusal>,
    Joined {
        limits_tasks,
        limits_memory,
    }: Joined,
    attach: impl FnOnce(cgroup_mounts::Detached) -> Result<T, Refusal>,
) -> Result<(Lowered, T), Refusal> {
    let Init { plan, identity, .. } = *init;
    namespaces::hide_the_hosts_cgroups()?;
    let attached = attach(cgroup_mounts::open(plan, limits_memory))?;
    let dropped = privileges::drop(Remainder::of_command(identity, &plan.ceilings))?;
    let lowered = Lowered {
        network,
        limits_tasks,
        dropped: dropped.bounding_set.and(dropped.rest),
        filtered: (!plan.traps.any()).then(|| lockdown::filter_system_calls(plan, None)),
    };
    Ok((lowered, attached))
}

/// What it does in the new root.
struct Confined {
    findings: Vec<Finding>,
    landlock: Option<OwnedFd>,
    terminal: Option<Pty>,
}

fn confine(init: &Init<'_>, outside: &Identities, probe: Uncovered) -> Result<Confined, Refusal> {
    let Init { plan, identity, .. } = *init;
    let terminal = stdio::detach(init.wants_terminal)?;
    let mut findings = vec![
        (Control::Identity, lockdown::confirm_identity(identity)),
        (PROCESSES, namespaces::confirm_processes(outside)),
        (Control::Environment, lockdown::forget_environment(plan)),
        (Control::Disk, lockdown::limit_scratch(plan)),
        (Control::Disk, lockdown::limit_file_size(plan)),
    ];
    let (sealed, landlock) = match landlock::restrict(&plan.view, probe) {
        Ok((report, rules)) => (Ok(report), rules),
        Err(refusal) => (Err(refusal), None),
    };
    findings.push((Control::Filesystem, sealed));
    Ok(Confined {
        findings,
        landlock,
        terminal,
    })
}

/// `others` are the tasks outside the sandbox that count against its uid.
fn serve(
    init: &Init<'_>,
    umask: Mode,
    Built {
        mounts,
        nesting,
        private_copy,
    }: Built,
    lowered: Lowered,
    mut confined: Confined,
    others: u64,
) -> Result<(), Refusal> {
    let Init { plan, identity, .. } = *init;
    let mut findings = vec![
        (Control::Filesystem, Ok(mounts)),
        (Control::Network, lowered.network),
    ];
    findings.append(&mut confined.findings);
    // The rlimit would refuse a fork first, and unlike the cgroup it keeps no count of refusals.
    findings.extend((!lowered.limits_tasks).then(|| {
        (
            Control::Tasks,
            lockdown::limit_tasks(plan, identity, others),
        )
    }));
    match lowered.filtered {
        Some(report) => findings.push((Control::Syscalls, report)),
        None => {
            let guarded = guard::prepare(plan, init.report_for_guard()?, None)
                .and_then(guard::Prepared::start)
                .and_then(guard::Started::filter_this_thread);
            let length = guarded.as_ref().ok().copied();
            findings.push((
                Control::Syscalls,
                lockdown::filter_system_calls(plan, length),
            ));
            findings.push((
                Control::Filesystem,
                guarded.and_then(|_| guard::confirm_writes(plan)),
            ));
        }
    }
    findings.extend(lockdown::confirm_profile(plan));
    let dropped = lowered.dropped.and(nesting);
    let has_none =
        dropped.and_then(|nesting| privileges::confirm_none(Held::read()?, nesting, true));
    findings.push((Control::Privileges, has_none));

    if plan.purpose == Purpose::WarmJob {
        offer_walls(init, confined.landlock)?;
    }
    let (master, slave) = confined.terminal.map(|pty| (pty.master, pty.slave)).unzip();
    let open =
        |path| files::open(CWD, path, OFlags::RDONLY).step(PROCESSES, "open /proc and the scratch");
    let ready = Ready {
        findings,
        proc: Some(Fd(open("/proc".as_ref())?)),
        scratch: Some(Fd(open(plan.view.scratch.as_path())?)),
        terminal: master.map(Fd),
        terminals: (plan
            .storage
            .as_ref()
            .map(|_| open("/dev/pts".as_ref()).map(Fd)))
        .transpose()?,
        private_copy: private_copy.map(Fd),
        fork: None,
    };
    let terminal = slave.as_ref().map(AsFd::as_fd);
    let launcher = Launcher {
        init,
        umask,
        terminal,
        layer: None,
    };
    let reaper = Reaper::new(
        init,
        Tree::of_namespace(open("/proc".as_ref())?),
        terminal,
        init.link,
    )?;
    reaper.serve(ready, |spawn, reports| launcher.launch(spawn, reports))?;
    // The supervisor relays the terminal until this is closed.
    drop(slave);
    init.await_dismissal();
    Ok(())
}

fn offer_walls(init: &Init<'_>, landlock: Option<OwnedFd>) -> Result<(), Refusal> {
    let open = |kind| files::open(CWD, format!("/proc/self/ns/{kind}"), OFlags::RDONLY).map(Fd);
    let namespaces = Walls::NAMESPACES.iter().map(open).collect::<Result<_, _>>();
    init.send(FromInit::Walls(Walls {
        namespaces: namespaces.step(PROCESSES, "open init's namespaces")?,
        null: Fd::copy_of(rustix::stdio::stdin()).step(PROCESSES, "copy a descriptor")?,
        landlock: landlock.map(Fd),
        limits: privileges::limits_for_a_fork(),
    }))
}

/// Runs `build` on a second thread and `meanwhile` on this one. Returns once this is the only thread again.
pub fn on_a_thread<B: Send, M>(
    build: impl FnOnce() -> Result<B, Refusal> + Send,
    meanwhile: impl FnOnce() -> Result<M, Refusal>,
) -> Result<(B, M), Refusal> {
    let both = std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().spawn_scoped(scope, build);
        let builder = builder.step(PROCESSES, "start a thread")?;
        let done = meanwhile()?;
        let built =
            (builder.join()).unwrap_or_else(|_| Err(Refusal::of(PROCESSES, "a thread failed")));
        Ok::<_, Refusal>((built?, done))
    })?;
    // A joined thread runs no more, but for a moment it still counts as one of the run's tasks.
    while process::thread_count().step(PROCESSES, "count init's threads")? > 1 {
        std::thread::yield_now();
    }
    Ok(both)
}
