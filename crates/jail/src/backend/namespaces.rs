//! Walls of namespaces and mounts.
//!
//! The network namespace is made while the policy is resolved. Init's second thread then builds the root
//! while its first does the rest. The threads share their mounts, but not their credentials or filters.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use fumehood_gate::Inside;
use fumehood_guard as guard;
use fumehood_plan::refusal::{Finding, Refusal, Step};
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::{Control, ControlReport};
use fumehood_sys::channel::Fd;
use fumehood_sys::early::{Early, Entered};
use fumehood_sys::files;
use fumehood_sys::tree::Tree;
use fumehood_sys::{process, processors};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Pid;

use super::interface::{Backend, InitHandle};
use crate::cgroup::Cgroups;
use crate::findings::offer_waiver;
use crate::identity::{Identity, Ids, Kind};
use crate::init::privileges::{self, Held, Remainder};
use crate::init::stdio::{self, Pty};
use crate::init::{
    self, Inheritance, Init, Launcher, Reaper, cgroup_mounts, landlock, lockdown, namespaces, root,
    routes,
};
use crate::limits::Sampler;
use crate::protocol::{FromInit, Joined, Ready, SupervisorEnd, Walls};
use crate::sources::{self, Trees};

const PROCESSES: Control = Control::Processes;
/// The thread that builds the root is the second task of the new pid namespace.
const BUILDER: Option<Pid> = Pid::from_raw(2);

#[derive(Default)]
pub struct Namespaces {
    early: Option<io::Result<Early>>,
    has_a_reaper: bool,
}

impl Backend for Namespaces {
    fn begin(&mut self) {
        self.early = Some(Early::start());
    }

    fn may_abandon_init(&self, plan: &Plan) -> bool {
        // A guard's thread would stay behind in the cgroups.
        self.has_a_reaper && plan.purpose == Purpose::Run && !plan.traps.any()
    }

    fn choose_identity(
        &self,
        plan: &Plan,
        findings: &mut Vec<Finding>,
    ) -> Result<(Identity, Trees), Refusal> {
        let identity = Identity::choose(plan);
        if identity.kind != Kind::Dedicated {
            return Ok((identity, Trees::new()));
        }
        match sources::open_as_root(&plan.view, &identity) {
            Ok(mut trees) => {
                // Each start has another uid, so the files are stored as root's.
                let stores = plan.storage.iter().map(|it| &it.store);
                let mut stores = stores
                    .chain(plan.policy.unpacked().map(|it| &it.folder))
                    .peekable();
                let idmap = stores
                    .peek()
                    .map(|_| identity.idmap_for(Ids::of_this_process()));
                let doing = "make an id-mapped mount of the store or the image cache";
                let idmap = idmap
                    .transpose()
                    .step(Control::Identity, doing)
                    .map_err(Refusal::blocked)?;
                for store in stores {
                    let tree = sources::open_store(store, idmap.as_ref().map(AsFd::as_fd));
                    trees.insert(
                        store.clone(),
                        tree.step(Control::Identity, doing)
                            .map_err(Refusal::blocked)?,
                    );
                }
                Ok((identity, trees))
            }
            Err(unmappable)
                if plan.policy.waive.contains(&Control::Identity)
                    && plan.storage.is_none()
                    && plan.policy.rootfs.is_none() =>
            {
                findings.push((Control::Identity, Err(unmappable.refusal)));
                Ok((
                    Identity {
                        inside: identity.inside,
                        ..Identity::other(Kind::GrantOwner, unmappable.owner)
                    },
                    Trees::new(),
                ))
            }
            Err(unmappable) => Err(offer_waiver(Control::Identity, unmappable.refusal)),
        }
    }

    fn start_init(
        &mut self,
        inheritance: Inheritance<'_>,
        _: &SupervisorEnd,
        cgroups: &mut Cgroups,
    ) -> Result<Box<dyn InitHandle>, Refusal> {
        let (identity, outside) = (
            inheritance.identity,
            namespaces::Identities::of_this_process()?,
        );
        self.has_a_reaper = outside.has_the_first_pid_namespace();
        let main = move |forked, entered| {
            init::main(Some(forked), inheritance, |init, trees| {
                run(init, &outside, entered, trees)
            })
        };
        let early = self.early.take().unwrap_or_else(Early::start);
        let early = early.step(PROCESSES, "create a user namespace").map_err(blame_the_host)?;
        identity.write_maps(early.pid()).map_err(|refusal| match identity.kind {
            Kind::Subordinate => refusal,
            _ => namespaces::blame_apparmor(refusal).blocked(),
        })?;
        let init = early.fork(libc::CLONE_NEWPID, cgroups.birthplace(), main);
        let init = init.step(PROCESSES, "create a pid namespace").map_err(blame_the_host)?;
        Ok(Box::new(init))
    }

    fn gate_publishes(&self) -> bool {
        true
    }

    fn sockets_for_gate(&self, link: OwnedFd) -> io::Result<Inside> {
        fumehood_gate::namespace::take_sockets(link)
    }

    fn sampler(
        &self,
        _: &Plan,
        _: &Identity,
        _: Pid,
        _: &Cgroups,
        ready: &mut Ready,
    ) -> Result<Sampler, Refusal> {
        let own = ready.proc.take().zip(ready.scratch.take());
        let (proc, scratch) =
            own.ok_or_else(|| Refusal::of(PROCESSES, "init's descriptors did not arrive"))?;
        Sampler::in_namespaces(proc.0, scratch.0).step(PROCESSES, "open /proc")
    }

    /// The kernel ends the namespaces with init.
    fn clean_up(&self, _: &Plan) {}
}

fn blame_the_host(refusal: Refusal) -> Refusal {
    refusal.blocked().fix("allow user namespaces: see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, the seccomp profile of any container around fumehood, and on Ubuntu the AppArmor profile that `fumehood doctor` describes; or use --backend landlock")
}

fn run(
    init: &Init<'_>,
    outside: &namespaces::Identities,
    entered: Entered,
    mut trees: Trees,
) -> Result<(), Refusal> {
    let Init { plan, identity, .. } = *init;
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    namespaces::leave_the_hosts_mounts(entered).map_err(Refusal::blocked)?;
    let stores = root::open_stores(plan, &mut trees)?;
    let ((mounts, nesting), mut confined) = std::thread::scope(|scope| {
        let (give_trees, opened) = mpsc::sync_channel(1);
        let (tell_moved, moved) = mpsc::sync_channel(1);
        let (give_cgroups, cgroups) = mpsc::sync_channel(1);
        let build = move || {
            let trees = || {
                opened
                    .recv()
                    .step(Control::Filesystem, "open the host's folders")
            };
            let mounts = root::build(plan, identity, stores, trees, |old| {
                drop(tell_moved.send(old))
            })?;
            (cgroups.recv()).map_or(Ok(()), |it| cgroup_mounts::attach(plan, it))?;
            let nesting = lockdown::forbid_user_namespaces(identity);
            (identity.inside.uid == 0)
                .then(root::seal_the_kernels_settings)
                .transpose()?;
            Ok((mounts, nesting))
        };
        let builder = std::thread::Builder::new()
            .spawn_scoped(scope, build)
            .step(PROCESSES, "start a thread")?;
        BUILDER.into_iter().for_each(processors::move_away);
        let network = namespaces::OwnNetwork::identify(entered);
        // From here the root may move at any moment, and this thread must use no path until it has.
        let _ = give_trees.send(root::open_trees(&plan.view, trees)?);
        let confined = confine_this_thread(init, outside, network, give_cgroups, &moved);
        let built: Result<_, Refusal> =
            (builder.join()).unwrap_or_else(|_| Err(Refusal::of(PROCESSES, "a thread failed")));
        // Its failure is the cause of any that waiting for it ended in.
        Ok::<_, Refusal>((built?, confined?))
    })?;

    let mut findings = vec![(Control::Filesystem, Ok(mounts))];
    findings.append(&mut confined.findings);
    await_being_alone()?;
    // The rlimit would refuse a fork first, and unlike the cgroup it keeps no count of refusals.
    findings.extend(
        (!confined.limits_tasks)
            .then(|| (Control::Tasks, lockdown::limit_tasks(plan, identity, 0))),
    );
    match confined.filtered {
        Some(report) => findings.push((Control::Syscalls, report)),
        None => {
            let guarded = guard::start(plan, init.report_for_guard()?, None)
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
    let dropped = confined.dropped.and(nesting);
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
    reaper.serve(ready, |spawn, reports| launcher.launch(spawn, reports))
}

/// What the first thread has done while the second built the root.
struct Confined {
    findings: Vec<Finding>,
    limits_tasks: bool,
    dropped: Result<(), Refusal>,
    /// `None` if the filter waits for a guard, which must be born inside Landlock and outside it.
    filtered: Option<Result<ControlReport, Refusal>>,
    landlock: Option<OwnedFd>,
    terminal: Option<Pty>,
}

fn confine_this_thread(
    init: &Init<'_>,
    outside: &namespaces::Identities,
    network: namespaces::OwnNetwork,
    give_cgroups: mpsc::SyncSender<cgroup_mounts::Detached>,
    moved: &mpsc::Receiver<OwnedFd>,
) -> Result<Confined, Refusal> {
    let Init { plan, identity, .. } = *init;
    // A failure in a finding is for the supervisor to judge, since it may be waived.
    let network = namespaces::confirm_network(outside, network).and_then(|report| {
        (init.link).map_or(Ok(()), |link| routes::lead_to_gate(link, &plan.network))?;
        Ok(report)
    });
    let Joined {
        limits_tasks,
        limits_memory,
    } = init.join_cgroups()?;
    namespaces::hide_the_hosts_cgroups()?;
    let _ = give_cgroups.send(cgroup_mounts::open(plan, limits_memory));
    let dropped = privileges::drop(Remainder::of_command(identity, &plan.ceilings))?;
    let filtered = (!plan.traps.any()).then(|| lockdown::filter_system_calls(plan, None));

    let host_root = (moved.recv()).step(Control::Filesystem, "move to the new root")?;
    let terminal = stdio::detach(init.wants_terminal)?;
    let mut findings = vec![
        (Control::Identity, lockdown::confirm_identity(identity)),
        (Control::Network, network),
        (PROCESSES, namespaces::confirm_processes(outside)),
        (Control::Environment, lockdown::forget_environment(plan)),
        (Control::Disk, lockdown::limit_scratch(plan)),
        (Control::Disk, lockdown::limit_file_size(plan)),
    ];
    let (sealed, landlock) = match landlock::restrict(&plan.view, host_root) {
        Ok((report, rules)) => (Ok(report), rules),
        Err(refusal) => (Err(refusal), None),
    };
    findings.push((Control::Filesystem, sealed));
    let dropped = dropped.bounding_set.and(dropped.rest);
    Ok(Confined {
        findings,
        limits_tasks,
        dropped,
        filtered,
        landlock,
        terminal,
    })
}

fn offer_walls(init: &Init<'_>, landlock: Option<OwnedFd>) -> Result<(), Refusal> {
    let open = |kind| files::open(CWD, format!("/proc/self/ns/{kind}"), OFlags::RDONLY).map(Fd);
    let namespaces = Walls::NAMESPACES.iter().map(open).collect::<Result<_, _>>();
    init.send(FromInit::Walls(Walls {
        namespaces: namespaces.step(PROCESSES, "open init's namespaces")?,
        null: Fd::copy_of(rustix::stdio::stdin()).step(PROCESSES, "copy a descriptor")?,
        landlock: landlock.map(Fd),
        limits: privileges::lowered_limits(),
    }))
}

/// A joined thread runs no more, but for a moment it still counts as one of the run's tasks.
fn await_being_alone() -> Result<(), Refusal> {
    while process::thread_count().step(Control::Processes, "count init's threads")? > 1 {
        std::thread::yield_now();
    }
    Ok(())
}
