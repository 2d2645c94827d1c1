//! Init under the `landlock` backend, among the host's own files, processes and sockets.
//!
//! It has three threads, none with a capability. The first reaps, and clears up afterwards. The
//! second takes on the walls and starts the command, and is the parent of the third, the guard.
//! Each is outside the Landlock domain of the next, and all are outside the command's.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::{CWD, OFlags};

use super::reaper::{Reaper, Started};
use super::{Init, Stream, landlock, lockdown, root, stdio};
use crate::channel::FromInit;
use crate::identity::Kind;
use crate::refusal::{Finding, Refusal, Step, confirm};
use crate::sys::files;
use crate::tree::Tree;
use crate::{guard, scratch};

pub fn run(init: &Init<'_>, streams: [Stream; 3]) -> Result<(), Refusal> {
    let Init { plan, identity, .. } = *init;
    let processes = Control::Processes;
    init.tell(&FromInit::Built, &[])?;
    let this = rustix::process::getpid();
    rustix::process::set_child_subreaper(Some(this)).step(processes, "adopt the run's orphans")?;
    let (master, terminal) = stdio::adopt(streams)?.unzip();
    if let Some(terminal) = terminal
        .as_ref()
        .filter(|_| !matches!(identity.kind, Kind::Own(_)))
    {
        let owner = rustix::fs::Uid::from_raw(identity.host.uid);
        rustix::fs::fchown(terminal, Some(owner), None)
            .step(Control::Identity, "give the terminal away")?;
    }
    let sources = landlock::open_sources(&plan.view)?;
    let memory = guard::Memory::choose().step(Control::Filesystem, "let the guard read memory")?;
    let limits_tasks = init.join_cgroups()?;
    // Only root may, and under no_new_privs the bounding set gives nothing.
    let has_no_bounds = lockdown::drop_bounding_set().is_ok();
    lockdown::assume(identity)?;
    let held = lockdown::drop_privileges(plan).and_then(|_| lockdown::Held::read());
    let mut findings = vec![
        (Control::Identity, lockdown::confirm_host_identity(identity)),
        (Control::Environment, lockdown::forget_environment(plan)),
    ];
    if !limits_tasks && identity.kind == Kind::Dedicated {
        findings.push((Control::Tasks, lockdown::limit_tasks(plan, identity)));
    }

    let place = &plan.view.scratch;
    let tree = Tree::beneath(this).step(processes, "open /proc")?;
    findings.push((processes, confirm_tree(&tree)));
    let reaper = Reaper {
        init,
        tree,
        terminal,
    };
    let scratch = scratch::create(place).step(
        Control::Filesystem,
        format_args!("create {}", place.display()),
    );
    let launch = |scratch| {
        let (layer, walls) = confine(init, sources, memory, scratch, reaper.terminal.as_ref())?;
        findings.extend(walls);
        findings.push((
            Control::Privileges,
            held.and_then(|held| lockdown::confirm_privileges(held, None, has_no_bounds)),
        ));
        let order = init.submit(findings, master)?;
        (order.map(|order| reaper.start(order, Some(layer.as_fd())))).transpose()
    };
    let ran = scratch
        .map_err(|refusal| refusal.fix("set TMPDIR to a writable folder"))
        .and_then(|scratch| serve_from_outside(&reaper, || launch(scratch)));
    ran.inspect_err(|_| drop(scratch::remove(place)))
}

/// Runs `launch` on the second thread, and follows the command on this one.
fn serve_from_outside(
    reaper: &Reaper<'_>,
    launch: impl FnOnce() -> Result<Option<Started>, Refusal> + Send,
) -> Result<(), Refusal> {
    let processes = Control::Processes;
    std::thread::scope(|scope| {
        let (tell_started, started) = mpsc::sync_channel(1);
        let (_keep_waiting, waiting) = mpsc::sync_channel::<()>(0);
        let second = move || {
            let _ = tell_started.send(launch());
            // It stays, so that the number of init's tasks never changes.
            let _ = waiting.recv();
        };
        std::thread::Builder::new()
            .spawn_scoped(scope, second)
            .step(processes, "start a thread")?;
        if let Some(command) = started.recv().step(processes, "hear from a thread")?? {
            reaper.serve(command);
        }
        // While the second thread lives: with nobody left to ask it, the guard would spin.
        let _ = scratch::remove(&reaper.init.plan.view.scratch);
        Ok(())
    })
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
    sources: landlock::Sources,
    memory: guard::Memory,
    scratch: OwnedFd,
    terminal: Option<&OwnedFd>,
) -> Result<(OwnedFd, Vec<Finding>), Refusal> {
    let plan = init.plan;
    let layers = landlock::Layers::new(&plan.view, sources, scratch, terminal)?;
    let (outer, scopes_signals) = (
        layers.restrict_to_the_grants(memory.needs_files())?,
        layers.scopes_signals(),
    );
    for file in plan
        .view
        .files
        .iter()
        .filter(|file| file.path.starts_with(&plan.view.scratch))
    {
        root::create(file, &file.path)?;
    }
    rustix::process::chdir(&plan.directory).step(
        Control::Filesystem,
        format_args!("enter {}", plan.directory.display()),
    )?;
    let mut findings = vec![(Control::Disk, lockdown::limit_file_size(plan))];
    let link = init
        .link
        .map(|link| link.try_clone_to_owned())
        .transpose()
        .step(Control::Network, "keep the link to the gate")?;
    let host =
        guard::Host::new(plan, link, scopes_signals).step(Control::Network, "prepare the guard")?;
    let guard = guard::start(plan, init.channel, Some((host, memory)))?;
    let (layer, inner) = layers.restrict_to_reading()?;
    let length = guard.filter_this_thread()?;
    findings.extend([
        (
            Control::Filesystem,
            Ok(ControlReport::new(
                State::Enforced,
                "Landlock, under which the host's paths can be seen but not opened",
                format!("{outer}; {inner}"),
            )),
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
    let by = if scopes_signals {
        "Landlock keeps"
    } else {
        "Landlock and the guard keep"
    };
    Ok(ControlReport::new(
        State::Enforced,
        format!("{by} it from the host's processes, which it can list"),
        "a signal to the supervisor and a read of its environment were refused",
    ))
}
