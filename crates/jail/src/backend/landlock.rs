//! Walls of Landlock and the guard, among the host's own files, processes and sockets.
//!
//! Init has three threads, none with a capability. The first reaps, and clears up afterwards. The
//! second takes on the walls and starts the commands, and is the parent of the third, the guard.
//! Each is outside the Landlock domain of the next, and all are outside the commands'.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc;

use fumehood_gate::Inside;
use fumehood_guard as guard;
use fumehood_plan::refusal::{Finding, Refusal, Step, confirm};
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::channel::Fd;
use fumehood_sys::files;
use fumehood_sys::tree::Tree;
use fumehood_sys::{process, processors};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Pid;

use super::interface::{Backend, InitHandle};
use super::orphans;
use crate::cgroup::Cgroups;
use crate::identity::{Identity, Kind};
use crate::init::layers::Layers;
use crate::init::privileges::{self, Held, Remainder};
use crate::init::{self, Inheritance, Init, Launcher, Reaper, lockdown, root, stdio};
use crate::limits::Sampler;
use crate::protocol::{Ready, SupervisorEnd, ToInit};
use crate::scratch;
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;

pub struct Landlock;

impl Backend for Landlock {
    fn may_abandon_init(&self, plan: &Plan) -> bool {
        plan.purpose == Purpose::Run && plan.storage.is_none() && orphans::are_sure_to_be_reaped()
    }

    fn choose_identity(
        &self,
        plan: &Plan,
        _: &mut Vec<Finding>,
    ) -> Result<(Identity, Trees), Refusal> {
        Ok((
            Identity::choose_on_host(&plan.policy, &plan.view),
            Trees::new(),
        ))
    }

    fn start_init(
        &mut self,
        inheritance: Inheritance<'_>,
        _: &SupervisorEnd,
        cgroups: &mut Cgroups,
    ) -> Result<Box<dyn InitHandle>, Refusal> {
        orphans::adopt().step(PROCESSES, "adopt init's orphans")?;
        let main = move |forked| init::main(Some(forked), inheritance, |init, _| run(init));
        let init = process::fork(0, cgroups.birthplace(), main).step(PROCESSES, "start init")?;
        // It starts no thread until it is sent its cgroups.
        processors::move_away(init.pid());
        Ok(Box::new(init))
    }

    fn assist_init(&self, plan: &Plan, channel: &SupervisorEnd) -> Result<(), Refusal> {
        // If init has failed, its own account is waiting.
        let _ = channel.send(&ToInit::Layers(Layers::of(plan)?.export()));
        Ok(())
    }

    fn gate_publishes(&self) -> bool {
        false
    }

    fn sockets_for_gate(&self, link: OwnedFd) -> std::io::Result<Inside> {
        Ok(Inside::handed_over(link))
    }

    fn sampler(
        &self,
        plan: &Plan,
        identity: &Identity,
        init: Pid,
        cgroups: &Cgroups,
        _: &mut Ready,
    ) -> Result<Sampler, Refusal> {
        let supervises_tasks = !cgroups.has("pids") && !identity.is_exclusive();
        Sampler::on_host(
            init,
            plan.view.scratch.clone(),
            identity.host,
            supervises_tasks,
        )
        .step(PROCESSES, "open /proc")
    }

    fn kill_orphans(&self) {
        if orphans::may_exist() {
            let _ = orphans::kill_the_filtered();
        }
    }

    fn remove_files(&self, plan: &Plan) {
        scratch::remove(plan);
    }
}

fn run(init: &Init<'_>) -> Result<(), Refusal> {
    let Init { plan, identity, .. } = *init;
    orphans::adopt().step(PROCESSES, "adopt the run's orphans")?;
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    let (master, slave) = stdio::detach(init.wants_terminal)?
        .map(|pty| (pty.master, pty.slave))
        .unzip();
    let terminal = slave.as_ref().map(AsFd::as_fd);
    if let Some(terminal) = terminal.filter(|_| !matches!(identity.kind, Kind::Own(_))) {
        let owner = rustix::fs::Uid::from_raw(identity.host.uid);
        rustix::fs::fchown(terminal, Some(owner), None)
            .step(Control::Identity, "give the terminal away")?;
    }
    let memory = guard::Memory::choose().step(Control::Filesystem, "let the guard read memory")?;
    let dropped = privileges::drop(Remainder::of_command(identity, &plan.ceilings))?;
    let held = dropped.rest.and_then(|()| Held::read());
    let tree = Tree::beneath(rustix::process::getpid()).step(PROCESSES, "open /proc")?;
    let mut findings = confirm_init(init, &tree);
    let reaper = Reaper::new(init, tree, terminal, None)?;
    let place = &plan.view.scratch;
    let scratch = scratch::open(plan).step(
        Control::Filesystem,
        format_args!("create {}", place.display()),
    )?;
    let _removal = scratch::Removal(plan);
    // As late as can be, since the supervisor is still making them.
    findings.extend(join_cgroups(init, 0)?);

    let _folders = std::thread::scope(|scope| {
        let (tell_confined, confined) = mpsc::sync_channel(1);
        let (ask, asked) = mpsc::sync_channel::<(_, Option<OwnedFd>)>(1);
        let (answer, answered) = mpsc::sync_channel(1);
        let second = move || {
            let layer = confine(init, memory, scratch, terminal).map(|(layer, walls)| {
                let has_none =
                    |held| privileges::confirm_none(held, None, dropped.bounding_set.is_ok());
                findings.extend(
                    walls
                        .into_iter()
                        .chain([(Control::Privileges, held.and_then(has_none))]),
                );
                layer
            });
            let _ = tell_confined.send(layer.as_ref().map(|_| findings).map_err(Refusal::clone));
            // It stays until it is dismissed, so that the number of init's tasks never changes.
            for (spawn, reports) in asked {
                let Ok(layer) = &layer else { return };
                let launcher = Launcher {
                    init,
                    umask,
                    terminal,
                    layer: Some(layer.as_fd()),
                };
                let _ = answer.send(launcher.launch(spawn, reports.as_ref().map(AsFd::as_fd)));
            }
        };
        std::thread::Builder::new()
            .spawn_scoped(scope, second)
            .step(PROCESSES, "start a thread")?;
        let findings = confined.recv().step(PROCESSES, "hear from a thread")??;
        let folders = scratch::hold(plan);
        let ready = Ready {
            findings,
            terminal: master.map(Fd),
            ..Ready::default()
        };
        reaper.serve(ready, |spawn, reports| {
            let reports = reports.map(|pipe| pipe.try_clone_to_owned()).transpose();
            let _ = ask.send((spawn, reports.step(PROCESSES, "copy a descriptor")?));
            answered.recv().step(PROCESSES, "hear from a thread")?
        })?;
        Ok::<_, Refusal>(folders)
    })?;
    // The supervisor relays the terminal until this is closed.
    drop(slave);
    init.await_dismissal();
    Ok(())
}

/// Call it once privileges are dropped.
pub fn confirm_init(init: &Init<'_>, tree: &Tree) -> Vec<Finding> {
    let Init { plan, identity, .. } = *init;
    vec![
        (Control::Identity, lockdown::confirm_host_identity(identity)),
        (Control::Environment, lockdown::forget_environment(plan)),
        (PROCESSES, confirm_tree(tree)),
    ]
}

/// If none limits tasks, an rlimit may. `others` are the tasks outside the sandbox that have its uid.
pub fn join_cgroups(init: &Init<'_>, others: u64) -> Result<Option<Finding>, Refusal> {
    let Init { plan, identity, .. } = *init;
    let is_left = !init.join_cgroups()?.limits_tasks && identity.is_exclusive();
    let limit = || lockdown::limit_tasks(plan, identity, others);
    Ok(is_left.then(|| (Control::Tasks, limit())))
}

/// Start it under the outer layer of Landlock.
pub fn prepare_guard(
    init: &Init<'_>,
    memory: guard::Memory,
    scopes_signals: bool,
) -> Result<guard::Prepared, Refusal> {
    let link = init.link.map(|link| link.try_clone_to_owned()).transpose();
    let link = link.step(Control::Network, "keep the link to the gate")?;
    let host = guard::Host::new(init.plan, link, scopes_signals)
        .step(Control::Network, "prepare the guard")?;
    guard::prepare(init.plan, init.report_for_guard()?, Some((host, memory)))
}

pub fn report_files(evidence: String) -> ControlReport {
    let mechanism = "Landlock, under which the host's paths can be seen but not opened";
    ControlReport::new(State::Enforced, mechanism, evidence)
}

fn confirm_tree(tree: &Tree) -> Result<ControlReport, Refusal> {
    let control = Control::Processes;
    let adopts = rustix::process::child_subreaper().is_ok_and(|flag| flag.is_some());
    confirm(control, adopts, "init would not adopt the run's orphans")?;
    let this = rustix::process::getpid();
    confirm(
        control,
        rustix::process::getsid(None) == Ok(this),
        "init is still in its caller's session",
    )?;
    let listed_as = std::fs::read_link("/proc/self").step(control, "read /proc/self")?;
    confirm(
        control,
        listed_as.as_os_str() == this.to_string().as_str(),
        "/proc is that of another pid namespace",
    )?;
    tree.members()
        .step(control, "list init's children")
        .map_err(|refusal| refusal.fix("use a kernel with CONFIG_PROC_CHILDREN"))?;
    Ok(ControlReport::new(
        State::Supervised,
        "init kills its descendants at the end",
        "init leads its session, adopts orphans and can list its children",
    ))
}

/// Puts this thread behind the walls. Returns a layer for the command to add, which keeps it from
/// this thread. None of this can be waived: without it the command would just run on the host.
fn confine(
    init: &Init<'_>,
    memory: guard::Memory,
    scratch: OwnedFd,
    terminal: Option<BorrowedFd<'_>>,
) -> Result<(OwnedFd, Vec<Finding>), Refusal> {
    let plan = init.plan;
    let (opens_memory, scopes_signals) = (memory.needs_files(), Layers::scope_signals(plan)?);
    let guard = prepare_guard(init, memory, scopes_signals)?;
    let ToInit::Layers(layers) = init.receive()? else {
        return Err(Refusal::of(
            Control::Filesystem,
            "Landlock's rules did not arrive",
        ));
    };
    let layers = Layers::import(layers)?.with_own(scratch, terminal, opens_memory)?;
    let outer = layers.restrict_to_the_grants()?;
    scratch::furnish(plan)?;
    root::enter_directory(plan)?;
    let mut findings = vec![(Control::Disk, lockdown::limit_file_size(plan))];
    let guard = guard.start()?;
    let (layer, inner) = layers.restrict_to_reading(&plan.view.scratch)?;
    let length = guard.filter_this_thread()?;
    findings.extend([
        (
            Control::Filesystem,
            Ok(report_files(format!("{outer}; {inner}"))),
        ),
        (Control::Filesystem, Ok(guard::confirm_writes(plan)?)),
        (
            Control::Syscalls,
            Ok(lockdown::filter_system_calls(plan, Some(length))?),
        ),
        (Control::Network, guard::confirm_sockets()),
        (
            Control::Processes,
            confirm_others_out_of_reach(scopes_signals),
        ),
    ]);
    findings.extend(lockdown::confirm_profile(plan));
    Ok((layer, findings))
}

/// The supervisor stands for every other process.
fn confirm_others_out_of_reach(scopes_signals: bool) -> Result<ControlReport, Refusal> {
    let control = Control::Processes;
    let supervisor =
        rustix::process::getppid().ok_or_else(|| Refusal::request("the supervisor is gone"))?;
    let signalled = rustix::process::test_kill_process(supervisor);
    confirm(
        control,
        signalled == Err(rustix::io::Errno::PERM),
        "a host process can be signalled",
    )?;
    let read = files::open(CWD, format!("/proc/{supervisor}/environ"), OFlags::RDONLY);
    confirm(
        control,
        read.is_err(),
        "a host process's environment can be read",
    )?;
    Ok(report_others_out_of_reach(scopes_signals))
}

pub fn report_others_out_of_reach(scopes_signals: bool) -> ControlReport {
    let by = if scopes_signals {
        "Landlock keeps"
    } else {
        "Landlock and the guard keep"
    };
    ControlReport::new(
        State::Enforced,
        format!("{by} it from the host's processes, which it can list"),
        "a signal to the supervisor and a read of its environment were refused",
    )
}
