//! The landlock backend, where init and the command both come from a template.
//!
//! The guard must be the command's ancestor, and so must its Landlock domain. So a fork of the template
//! joins the cgroups, takes on the outer layer, forks the command, and then executes fumehood, to be
//! [`init`](super::init). That init is no child of the supervisor, and its orphans go to the monitor.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use fumehood_gate::Inside;
use fumehood_guard as guard;
use fumehood_plan::Plan;
use fumehood_plan::refusal::{Finding, Refusal, Step};
use fumehood_policy::Control;
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::files;
use fumehood_sys::process::Reaped;
use rustix::fs::{Gid, Uid};
use rustix::net::SocketType;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use super::calls::{self, Calls, PATIENCE};
use super::init::{Born, Handover, INNER_LAYER, MARKER};
use super::python;
use crate::backend::{Backend, InitHandle, Landlock};
use crate::cgroup::Cgroups;
use crate::identity::{Identity, Ids};
use crate::init::Inheritance;
use crate::init::layers::Layers;
use crate::limits::Sampler;
use crate::protocol::{Ready, SupervisorEnd};
use crate::scratch;
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;
/// How long init may take to end its tree by itself.
const GRACE: Duration = Duration::from_secs(1);

/// The descriptors that only the fork's parent keeps, after that of its own socket.
const HANDOVER: i64 = INNER_LAYER + 2;
const EXECUTABLE: i64 = HANDOVER + 1;
const OUTER_LAYER: i64 = EXECUTABLE + 1;

pub type MonitorEnd = End<ToMonitor, ()>;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToMonitor {
    /// It closes the descriptor when they are gone.
    KillOrphans(Fd),
    /// Ends the template, so that another is started.
    Retire,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UnderLandlock {
    /// Where in a fork's memory its list of calls will be.
    pub(super) buffer: u64,
    pub(super) requests: Fd,
    pub(super) identity: Identity,
    /// The template's own. Each job's is beside it, since Landlock allows the template no other place.
    pub(super) scratch: PathBuf,
    /// See [`digest_of_shown`].
    pub(super) shown: u64,
    pub(super) executable: Fd,
    pub(super) monitor: MonitorEnd,
}

/// Makes the plan's scratch for a uid that could not make it itself.
pub fn prepare_scratch(plan: &Plan, owner: Ids) -> Result<OwnedFd, Refusal> {
    let (uid, gid) = (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid));
    let place = &plan.view.scratch;
    scratch::create(place)
        .and_then(|folder| {
            let itself = rustix::fs::AtFlags::EMPTY_PATH;
            rustix::fs::chownat(&folder, "", Some(uid), Some(gid), itself)?;
            Ok(folder)
        })
        .step(
            Control::Filesystem,
            format_args!("create {}", place.display()),
        )
}

/// Landlock allows inodes. A fork can open no file that has been replaced since its template started, and
/// only the template's layer keeps it from the rest of the system's files.
pub fn digest_of_shown(plan: &Plan) -> u64 {
    let mut digest = DefaultHasher::new();
    (plan.view.binds.values()).for_each(|bind| bind.inode.hash(&mut digest));
    plan.view.listed.hash(&mut digest);
    for blank in &plan.view.blanks {
        // A file that the template may read could be renamed to it.
        let inode = blank.symlink_metadata().map(|it| (it.dev(), it.ino()));
        (blank, inode.ok()).hash(&mut digest);
    }
    digest.finish()
}

pub fn guard_opens_memory() -> Result<bool, Refusal> {
    let memory = guard::Memory::choose().step(Control::Filesystem, "let the guard read memory")?;
    Ok(memory.needs_files())
}

impl UnderLandlock {
    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            requests: Fd::copy_of(&self.requests)?,
            scratch: self.scratch.clone(),
            executable: Fd::copy_of(&self.executable)?,
            monitor: self.monitor.try_clone()?,
            ..*self
        })
    }

    fn beget(
        &self,
        inheritance: Inheritance<'_>,
        channel: &SupervisorEnd,
        cgroups: &mut Cgroups,
    ) -> Result<Foreign, Refusal> {
        let plan = inheritance.plan;
        let layers = Layers::beneath_a_template(plan)?;
        let scratch = prepare_scratch(plan, self.identity.host)?;
        let layers = layers
            .with_own(scratch, None, guard_opens_memory()?)?
            .with_program(self.executable.as_fd())?;
        let [outer, inner] = layers.export();
        let entrances = cgroups.all_entrances()?;

        let make_sockets = || {
            let of_fork = calls::socket(SocketType::STREAM)?;
            io::Result::Ok((
                of_fork,
                calls::socket(SocketType::SEQPACKET)?,
                channel::pair()?,
            ))
        };
        let ((to_fork, of_fork), (to_parent, of_parent), (to_init, of_init)) =
            make_sockets().step(PROCESSES, "make sockets")?;
        let (before, after) = self.calls(entrances.len());
        before
            .send(&to_parent)
            .and_then(|()| after.send(&to_parent))?;
        let own = [of_fork, inner.0, of_parent, of_init.into()];
        let lent = [self.executable.as_fd(), outer.as_fd()];
        let descriptors =
            (own.iter().map(AsFd::as_fd).chain(lent)).chain(entrances.iter().map(AsFd::as_fd));
        channel::send_bytes(&self.requests, python::BEGET, &Vec::from_iter(descriptors))
            .step(PROCESSES, "reach the template")?;
        drop(own);
        let handover = Handover {
            plan,
            identity: self.identity,
            channel: inheritance.channel,
            link: inheritance.link.map(Fd),
            fork: Fd(to_fork.into()),
            buffer: self.buffer,
            templates_scratch: self.scratch.clone(),
            scopes_signals: Layers::scope_signals(plan)?,
            supervisor: rustix::process::getpid().as_raw_pid(),
        };
        to_init.send(&handover).step(PROCESSES, "reach init")?;
        drop(handover);
        before.judge(&to_parent)?;
        self.await_init(&to_init, channel)
            .map_err(|refusal| failure_to_execute(&after, &to_parent).unwrap_or(refusal))
    }

    /// For the fork's parent: those before the fork, and those after it.
    fn calls(&self, cgroups: usize) -> (Calls, Calls) {
        let (mut before, mut after) = (Calls::at(self.buffer), Calls::at(self.buffer));
        // Until it is init, the supervisor has no hold on it.
        let dies_with_parent = [libc::PR_SET_PDEATHSIG.into(), libc::SIGKILL.into()];
        before.make("end with the template", Sysno::prctl, &dies_with_parent);
        before.join_cgroups(OUTER_LAYER + 1..OUTER_LAYER + 1 + cgroups as i64);
        before.make(
            "apply Landlock",
            Sysno::landlock_restrict_self,
            &[OUTER_LAYER],
        );
        after.make("pass init its socket", Sysno::dup3, &[HANDOVER, 0]);
        let on_exec = [
            calls::SOCKET,
            u32::MAX.into(),
            libc::CLOSE_RANGE_CLOEXEC.into(),
        ];
        after.make("close descriptors", Sysno::close_range, &on_exec);
        let [nothing, name, marker] =
            ["", "fumehood", &format!("{MARKER}=1")].map(|text| after.place(text.as_bytes()));
        let [arguments, environment] = [name, marker].map(|first| after.place_words(&[first, 0]));
        let itself = libc::AT_EMPTY_PATH.into();
        after.make(
            "execute fumehood",
            Sysno::execveat,
            &[EXECUTABLE, nothing, arguments, environment, itself],
        );
        (before, after)
    }

    fn await_init(
        &self,
        to_init: &End<Handover<&Plan>, Born>,
        channel: &SupervisorEnd,
    ) -> Result<Foreign, Refusal> {
        let hear = || {
            let [has_spoken] = files::wait_readable([Some(to_init.as_fd())], Some(PATIENCE))?;
            has_spoken.then_some(()).ok_or(io::ErrorKind::TimedOut)?;
            let Born { pid, handle } = to_init.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
            io::Result::Ok(Foreign {
                pid: Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidData)?,
                handle,
                channel: channel.try_clone()?,
                monitor: self.monitor.try_clone()?,
            })
        };
        hear().step(PROCESSES, "hear from init")
    }
}

/// Only a parent that could not become init is left to give results.
fn failure_to_execute(calls: &Calls, socket: &UnixStream) -> Option<Refusal> {
    files::is_readable(socket).then(|| calls.judge(socket).err())?
}

impl Backend for UnderLandlock {
    fn adapt(&self, plan: &mut Plan) -> Result<(), Refusal> {
        python::check(plan)?;
        if digest_of_shown(plan) != self.shown {
            let _ = self.monitor.send(&ToMonitor::Retire);
            return Err(Refusal::request(
                "a file has been replaced since the template started",
            ));
        }
        plan.renew_scratch_in(self.scratch.parent().unwrap_or(&self.scratch))
    }

    fn choose_identity(
        &self,
        _: &Plan,
        _: &mut Vec<Finding>,
    ) -> Result<(Identity, Trees), Refusal> {
        Ok((self.identity, Trees::new()))
    }

    fn start_init(
        &mut self,
        inheritance: Inheritance<'_>,
        channel: &SupervisorEnd,
        cgroups: &mut Cgroups,
    ) -> Result<Box<dyn InitHandle>, Refusal> {
        let plan = inheritance.plan;
        let init = self
            .beget(inheritance, channel, cgroups)
            .inspect_err(|_| self.remove_files(plan))?;
        Ok(Box::new(init))
    }

    fn gate_publishes(&self) -> bool {
        Landlock.gate_publishes()
    }

    fn sockets_for_gate(&self, link: OwnedFd) -> io::Result<Inside> {
        Landlock.sockets_for_gate(link)
    }

    fn sampler(
        &self,
        plan: &Plan,
        identity: &Identity,
        init: Pid,
        cgroups: &Cgroups,
        ready: &mut Ready,
    ) -> Result<Sampler, Refusal> {
        Landlock.sampler(plan, identity, init, cgroups, ready)
    }

    /// Init can empty the scratch, but has no right to the folder above it.
    fn remove_files(&self, plan: &Plan) {
        scratch::remove(plan);
    }
}

/// An init that is another process's child.
struct Foreign {
    pid: Pid,
    handle: Fd,
    channel: SupervisorEnd,
    monitor: MonitorEnd,
}

impl InitHandle for Foreign {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn stop(self: Box<Self>, is_settled: bool) -> Option<Reaped> {
        let has_ended = |within| {
            files::wait_readable([Some(self.handle.as_fd())], within).is_ok_and(|[ended]| ended)
        };
        // Init ends its tree at this, even if the monitor is gone.
        self.channel.hang_up();
        if !has_ended(Some(GRACE)) {
            let _ = rustix::process::pidfd_send_signal(&self.handle, Signal::KILL);
            has_ended(None);
        }
        if !is_settled
            && let Ok((done, its_end)) = io::pipe()
            && self
                .monitor
                .send(&ToMonitor::KillOrphans(Fd(its_end.into())))
                .is_ok()
        {
            let _ = files::wait_readable([Some(done.as_fd())], Some(PATIENCE));
        }
        None
    }
}
