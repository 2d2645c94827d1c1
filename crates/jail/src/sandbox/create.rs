//! Builds the walls, and judges what was read back.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::storage::Storage;
use fumehood_plan::{Plan, Program, Purpose};
use fumehood_policy::{Backend as Kind, Control, ControlReport, Policy, Receipt, printable};
use fumehood_sys::channel::{self, Fd};
use fumehood_sys::process::Reaped;
use fumehood_sys::seccomp::{self, Probe};
use fumehood_sys::signal::Signals;
use serde::{Deserialize, Serialize};

use super::kept::Kept;
use crate::backend::{self, Backend, InitHandle, receive};
use crate::cgroup::Cgroups;
use crate::gate::{self, Gate};
use crate::identity::Ids;
use crate::init::Inheritance;
use crate::limits::{self, Meter};
use crate::protocol::{Fork, FromInit, Joined, SupervisorEnd, ToInit};
use crate::warm::Template;
use crate::{core_dumps, findings, signals, stack};

const PROCESSES: Control = Control::Processes;

/// All that a sandbox is made from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub policy: Policy,
    /// It is shown even if it belongs to no toolchain.
    pub program: Option<Program>,
    pub purpose: Purpose,
    /// Gives it a terminal, to be joined to the supervisor's.
    pub wants_terminal: bool,
    /// A v2 cgroup that was emptied for sandboxes.
    pub parent_cgroup: Option<PathBuf>,
    /// For a warm job.
    pub template: Option<Template>,
    /// Where its files last, and the lock that says that they are in use.
    pub stored: Option<(Storage, Fd)>,
}

impl Setup {
    pub fn new(policy: Policy, program: Option<Program>, purpose: Purpose) -> Self {
        Self {
            policy,
            program,
            purpose,
            wants_terminal: false,
            parent_cgroup: None,
            template: None,
            stored: None,
        }
    }

    pub(crate) fn resolve(&self, backend: Kind) -> Result<Plan, Refusal> {
        let storage = self.stored.as_ref().map(|(storage, _)| storage);
        Plan::resolve(
            &self.policy,
            self.program.as_ref(),
            backend,
            self.purpose,
            storage,
        )
    }
}

/// Dropping it ends everything inside, in the order of the fields.
pub struct Walls {
    pub plan: Rc<Plan>,
    /// The commands' ids on the host.
    pub owner: Ids,
    /// Every control but the clock and the output, which each command has for itself.
    pub controls: BTreeMap<Control, ControlReport>,
    pub signals: Signals,
    pub terminal: Option<OwnedFd>,
    /// Its own /dev/pts, in which a command can be given a terminal.
    pub terminals: Option<Fd>,
    /// The overlay over the project. It stays mounted until this is closed.
    pub private_copy: Option<Fd>,
    pub fork: Option<Fork>,
    pub gate: Option<Gate>,
    pub init: InitProcess,
    _marks: Vec<OwnedFd>,
    pub meter: Meter,
    pub channel: SupervisorEnd,
}

pub struct InitProcess {
    /// `None` once it is reaped or abandoned.
    child: Option<Box<dyn InitHandle>>,
    backend: Box<dyn Backend>,
    plan: Rc<Plan>,
    /// It has ended its tree, and is about to exit.
    pub is_settled: bool,
    leaves_cgroups: bool,
}

impl InitProcess {
    /// Returns how it ended, the first time.
    pub fn stop(&mut self) -> Option<Reaped> {
        self.child.take()?.stop(self.is_settled)
    }

    /// Unless it is settled, call it with no gate left, which would be taken for an orphan.
    pub fn clean_up(&self) {
        if !self.is_settled {
            self.backend.kill_orphans();
        }
        self.backend.remove_files(&self.plan);
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        self.stop();
        self.clean_up();
    }
}

impl Drop for Walls {
    fn drop(&mut self) {
        // It exits while the cgroups are being removed.
        self.gate.iter().for_each(Gate::kill);
        // Every command's process is gone, and the kernel can free the namespaces in its own time.
        let may_abandon = self.init.is_settled && self.init.leaves_cgroups;
        may_abandon.then(|| self.init.clean_up());
        if may_abandon && self.meter.cgroups.remove() {
            self.init
                .child
                .take()
                .into_iter()
                .for_each(InitHandle::abandon);
        } else {
            self.channel.hang_up();
        }
    }
}

impl Walls {
    pub(super) fn on(kind: Kind, setup: &Setup, kept: Option<&mut Kept>) -> Result<Self, Refusal> {
        let has_core_limit = core_dumps::set_limit();
        stack::set_limit(&setup.policy)?;
        let cgroups = Cgroups::choose(&setup.policy, setup.parent_cgroup.as_deref());
        let zygote = kept.as_ref().and_then(|kept| kept.zygote.clone());
        let mut backend = match &setup.template {
            Some(template) => template.backend(zygote)?,
            None => backend::of(kind, zygote),
        };
        // A template's sandboxes are made from inside its namespace.
        if !cgroups.must_stay_alone() && setup.template.is_none() {
            backend.begin();
        }
        let kept = match kept {
            Some(kept) => kept,
            None => &mut Kept::for_one(setup.resolve(kind)?),
        };
        backend.adapt(kept.plan_mut()?)?;
        // Whichever step stumbled over such a file, that is the cause.
        Self::build(setup, cgroups, backend, kept, has_core_limit).map_err(|refusal| {
            let outdated = |path| Refusal {
                is_outdated: true,
                ..Refusal::changed(path)
            };
            kept.plan.view.first_replaced().map_or(refusal, outdated)
        })
    }

    /// Plans once more if the host has changed meanwhile.
    fn on_a_current_plan(
        kind: Kind,
        setup: &Setup,
        kept: Option<&mut Kept>,
    ) -> Result<Self, Refusal> {
        // A stored sandbox's grants were checked for the first plan. A warm job's holder tries again
        // itself, as does the spawner for a supervisor that serves many.
        let may_repeat = setup.stored.is_none()
            && setup.template.is_none()
            && !kept.as_ref().is_some_and(|it| it.serves_many);
        match Self::on(kind, setup, kept) {
            Err(refusal) if refusal.is_outdated && may_repeat => Self::on(kind, setup, None),
            built => built,
        }
    }

    /// Chooses between the native backends by trying.
    pub(super) fn on_the_best_backend(
        setup: &Setup,
        kept: Option<&mut Kept>,
    ) -> Result<Self, Box<Receipt>> {
        let attempt = |kind, kept| Self::on_a_current_plan(kind, setup, kept);
        let refused =
            |backend| move |refusal: Refusal| Box::new(Receipt::refused(backend, refusal));
        let chosen = setup.policy.backend;
        if seccomp::probe(Probe::Signature) == Some(Probe::Signature.when_filtered()) {
            let refusal = Refusal::request(
                "this is a fumehood sandbox already, and none can be made inside another",
            )
            .fix("run the command directly, or start fumehood outside");
            return Err(refused(chosen)(refusal));
        }
        if chosen != Kind::Auto {
            return attempt(chosen, kept).map_err(refused(chosen));
        }
        // A container's filter shows at once. Other hosts let a namespace be made, and refuse its use.
        let blocked = if seccomp::probe(Probe::Unshare) == Some(libc::EPERM) {
            "a filter around fumehood forbids them".into()
        } else {
            match attempt(Kind::Namespaces, None) {
                Err(refusal) if refusal.is_blocked => refusal.problem,
                built => return built.map_err(refused(Kind::Namespaces)),
            }
        };
        if setup.policy.rootfs.is_some() {
            let refusal = Refusal::request(format!("an image cannot be mounted here: {blocked}"));
            return Err(refused(Kind::Namespaces)(
                refusal.fix(fumehood_policy::Rootfs::WAYS_FORWARD),
            ));
        }
        attempt(Kind::Landlock, None).map_err(|refusal| {
            let blocked = printable(&blocked);
            let note = format!(
                "\n  note: this is the landlock backend, since namespaces are blocked: {blocked}"
            );
            let note = refusal.control.map_or("", |_| &note);
            Receipt::refused(Kind::Landlock, format!("{refusal}{note}")).into()
        })
    }

    fn build(
        setup: &Setup,
        mut cgroups: Cgroups,
        mut backend: Box<dyn Backend>,
        kept: &mut Kept,
        has_core_limit: bool,
    ) -> Result<Self, Refusal> {
        // Only now, so that Ctrl-C can end a long search of the grants.
        let signals = signals::take().step(PROCESSES, "take over signals")?;
        let (mut findings, plan) = (Vec::new(), &*kept.plan);
        let is_first = !std::mem::replace(&mut kept.has_served, true);
        let (identity, trees) = backend.choose_identity(plan, &mut findings)?;
        let in_namespaces = setup.template.as_ref().and_then(Template::in_namespaces);
        (in_namespaces.filter(|_| is_first)).map_or(Ok(()), |it| it.stand_above(plan))?;
        let marks = gate::mark_published(&plan.network)?;
        cgroups.make_birthplace();
        let (channel, init_end) = channel::pair().step(PROCESSES, "make a channel to init")?;
        let link = plan
            .network
            .needs_gate()
            .then(fumehood_gate::link)
            .transpose();
        let (mut gates_link, link) = link
            .step(Control::Network, "make a link to the gate")?
            .unzip();
        // The sandbox's files then hold the gate's authority, so the gate cannot wait until init has started.
        let early_link = gates_link.take_if(|_| plan.network.intercepted().next().is_some());
        let early_gate = early_link
            .map(|link| Gate::start(plan, &*backend, link))
            .transpose()?;
        if let Some(gate) = &early_gate {
            kept.plan_mut()?.trust(&gate.await_authority()?);
        }
        let (plan, wants_terminal) = (kept.plan.clone(), setup.wants_terminal);
        let inheritance = Inheritance {
            plan: &plan,
            identity: &identity,
            channel: init_end,
            trees,
            wants_terminal,
            link,
            lock: setup.stored.as_ref().map(|(_, lock)| lock.as_fd()),
        };
        let child = backend.start_init(inheritance, &channel, &mut cgroups)?;
        let pid = child.pid();
        let mut init = InitProcess {
            child: Some(child),
            backend,
            plan: plan.clone(),
            is_settled: false,
            leaves_cgroups: false,
        };
        let backend = &*init.backend;

        // Init is building the walls, which leaves time for all this.
        let entrances = cgroups.make_entrances()?;
        let joined = Joined {
            limits_tasks: cgroups.has("pids"),
            limits_memory: cgroups.has("memory"),
        };
        let exits = backend
            .may_abandon_init(&plan)
            .then(|| cgroups.exits())
            .flatten();
        init.leaves_cgroups = exits.is_some();
        // If init has failed, its own account is waiting.
        let _ = channel.send(&ToInit::Join {
            entrances,
            exits,
            joined,
        });
        backend.assist_init(&plan, &channel)?;
        let mut gate = gates_link
            .map(|link| Gate::start(&plan, backend, link))
            .transpose()?
            .or(early_gate);
        findings.extend(limits::limit_cgroups(&plan, &mut cgroups));
        is_first.then(|| cgroups.sweep());
        let core_handler = core_dumps::exposure(has_core_limit);
        let fork = in_namespaces
            .map(|template| template.fork_into(receive(&channel)?, &plan, &identity, &mut cgroups))
            .transpose()?;

        let FromInit::Ready(mut ready) = receive(&channel)? else {
            return Err(Refusal::of(PROCESSES, "init's findings did not arrive"));
        };
        let mut sampler = backend.sampler(&plan, &identity, pid, &cgroups, &mut ready)?;
        sampler.is_stored = plan.storage.is_some();
        findings.append(&mut ready.findings);
        findings.extend(core_handler.map(|report| (Control::Privileges, Ok(report))));
        let is_unprepared = findings
            .iter()
            .any(|(control, it)| *control == Control::Network && it.is_err());
        gate.take_if(|gate| is_unprepared && !gate.has_answered());
        match gate.as_ref().map(Gate::await_start) {
            Some(Err(refusal)) if refusal.control.is_none() => return Err(refusal),
            started => findings.extend(started.map(|report| (Control::Network, report))),
        }
        findings.extend(limits::confirm_outside(&plan, &cgroups, pid, &mut sampler));
        let mut controls = findings::judge(findings, &plan.policy.waive)?;
        let fork = fork
            .map(|fork| fork.confirm(&plan, sampler.proc(), &mut controls))
            .transpose()?
            .or(ready.fork);
        Ok(Self {
            meter: Meter::new(plan.clone(), sampler, cgroups),
            plan,
            owner: identity.host,
            controls,
            channel,
            signals,
            terminal: ready.terminal.map(|master| master.0),
            terminals: ready.terminals,
            private_copy: ready.private_copy,
            fork,
            gate,
            init,
            _marks: marks,
        })
    }
}
