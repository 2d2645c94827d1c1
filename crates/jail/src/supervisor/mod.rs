//! The process that stays outside: it judges the evidence, keeps the limits and writes the receipt.

mod choice;
pub mod controls;
pub mod denials;
mod egress;
mod explain;
pub mod input;
pub mod output;
mod remains;
mod sampler;
pub mod standby;
mod terminal;
pub mod transcript;
mod watch;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::{Backend, Control, Receipt};
use rustix::process::Signal;
use rustix::time::{TimerfdClockId, TimerfdFlags};

use crate::cgroup::Cgroups;
use crate::channel::{self, FromInit, InitEnd, SupervisorEnd, ToInit};
use crate::core_dumps;
use crate::identity::{Identity, Kind};
use crate::init::{self, Inheritance, Namespaces};
use crate::plan::{Job, Plan, Purpose};
use crate::refusal::{Finding, Refusal, Step};
use crate::sources::{self, Trees};
use crate::sys::process::{self, Child};
use crate::sys::signal::{self, Signals};
pub use choice::{execute, stand_by};
use egress::Egress;
use input::Input;
use output::Output;
use remains::Remains;
use sampler::Sampler;
use standby::Standby;
use terminal::Terminal;
use watch::Watch;

/// Passed on to the command, unless the caller had them ignored.
const FORWARDED: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// What is left of a run once its receipt is written. It is cleared away in the order of its fields.
struct Leftovers {
    init: Child,
    _remains: Option<Remains>,
    _sampler: Sampler,
    _cgroups: Cgroups,
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        let _ = self.init.reap();
    }
}

type Ended = (Receipt, Option<Leftovers>);

fn supervise(
    job: &Job,
    backend: Backend,
    cancel: Option<BorrowedFd<'_>>,
    standby: Option<&Standby>,
) -> Result<Ended, Refusal> {
    let processes = Control::Processes;
    let on_host = backend == Backend::Landlock;
    // Were it ignored, the kernel would reap children before they could be waited for.
    signal::restore_default(Signal::CHILD);
    let plan = Plan::resolve(job, backend, standby.map_or(Purpose::Run, Standby::purpose))?;
    let template = standby.and_then(|standby| standby.template.as_ref());
    template.map_or(Ok(()), |template| template.stand_above(&plan))?;
    let signals = take_signals().step(processes, "take over signals")?;
    let mut findings = Vec::new();
    let (identity, trees) = if on_host {
        (
            Identity::choose_on_host(&job.policy, &plan.view),
            Trees::new(),
        )
    } else {
        settle_identity(job, &plan, &mut findings)?
    };
    let nursery = standby.and_then(|standby| standby.arrangement.nursery.as_deref());
    let mut cgroups = Cgroups::create(&plan, nursery, job.policy.systemd_scope);
    let mut remains = on_host
        .then(|| Remains::expect(plan.view.scratch.clone()))
        .transpose()
        .step(processes, "adopt init's orphans")?;

    let (mut input, stdin) =
        Input::prepare(identity.host).step(Control::Privileges, "prepare standard input")?;
    let (mut output, [stdout, stderr]) =
        Output::prepare(identity.host, plan.ceilings.output, job.transcript.clone())
            .step(Control::Output, "prepare standard output")?;
    // This clock runs on while the machine sleeps.
    let deadline = rustix::time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)
        .step(Control::Time, "create a timer")?;
    let (channel, init_end) = channel::pair().step(processes, "make a channel to init")?;
    let (link, init_link) = Egress::link(&plan.network)?;
    let inheritance = Inheritance {
        plan: &plan,
        identity: &identity,
        outside: (!on_host).then(Namespaces::of_this_process).transpose()?,
        trees,
        streams: [stdin, stdout, stderr],
        deadline: deadline.as_fd(),
        link: init_link,
    };
    let has_core_limit = core_dumps::set_limit();
    let mut init = start_init(inheritance, init_end, &channel, &cgroups)?;

    // Init is building the walls, which leaves time for all this.
    let entrances = cgroups.make_entrances()?;
    let limits_tasks = cgroups.has("pids");
    // If init has failed, its own account is waiting.
    let _ = channel.send_with(
        &ToInit::Join { limits_tasks },
        &Vec::from_iter(entrances.iter().map(AsFd::as_fd)),
    );
    findings.extend(controls::limit_cgroups(&plan, &mut cgroups));
    cgroups.sweep();
    let core_handler = core_dumps::exposure(has_core_limit);
    // Until then another backend may be needed, and a process with threads cannot fork.
    hear(&channel)?;
    output
        .start()
        .step(Control::Output, "start relaying output")?;
    input
        .start()
        .step(Control::Privileges, "start relaying input")?;

    let fork = template
        .map(|template| template.fork_into(hear(&channel)?, &plan, &identity, &cgroups))
        .transpose()?;
    let (FromInit::Ready(from_init), descriptors) = hear(&channel)? else {
        return Err(Refusal::of(processes, "init's findings did not arrive"));
    };
    let mut descriptors = descriptors.into_iter();
    let mut sampler = if on_host {
        let supervises_tasks = !limits_tasks && identity.kind != Kind::Dedicated;
        Sampler::on_host(
            init.pid(),
            plan.view.scratch.clone(),
            identity.host,
            supervises_tasks,
        )
        .step(processes, "open /proc")?
    } else {
        let own = descriptors.next().zip(descriptors.next());
        let (proc, scratch) =
            own.ok_or_else(|| Refusal::of(processes, "init's descriptors did not arrive"))?;
        Sampler::in_namespaces(proc, scratch).step(processes, "open /proc")?
    };
    findings.extend(from_init);
    findings.extend(core_handler.map(|report| (Control::Privileges, Ok(report))));
    let fork = fork.map(|fork| fork.confirm(sampler.proc())).transpose()?;
    if fork.is_some() && !plan.view.grants_with_writable_fifos().is_empty() {
        let evidence = "no read grant holds a FIFO";
        let report =
            fumehood_policy::ControlReport::new(fumehood_policy::State::Enforced, "", evidence);
        let missed = "writes to a FIFO that the host makes in a read grant after this check";
        findings.push((Control::Filesystem, Ok(report.missing([missed]))));
    }
    let egress = Egress::start(link, job, &plan, &mut findings)?;
    findings.extend(controls::confirm_outside(
        &plan,
        &cgroups,
        init.pid(),
        &mut sampler,
        &output,
    ));
    let judge = |findings| controls::judge(findings, &job.policy.waive);
    let delivery = standby
        .map(|standby| {
            judge(findings.clone()).and_then(|_| standby.await_delivery(&channel, cancel))
        })
        .transpose()?;
    let timeout = (delivery.as_ref()).map_or(plan.ceilings.timeout, |delivery| delivery.timeout);
    findings.extend(timeout.map(|timeout| (Control::Time, controls::arm(&deadline, timeout))));
    let mut reports = judge(findings)?;
    fork.iter().for_each(|fork| fork.testify(&mut reports));

    let terminal = descriptors
        .next()
        .map(|master| Terminal::attach(master, &mut output));
    let terminal = terminal
        .transpose()
        .step(Control::Privileges, "attach the terminal")?;
    if plan.ceilings.memory.is_some() && !cgroups.has("memory") {
        sampler.note_hosts_shared_memory();
    }
    let (fork, its_socket) = fork.map(|fork| (fork.pid, fork.socket)).unzip();
    let carried = Vec::from_iter(
        delivery
            .map(|delivery| delivery.parcel)
            .into_iter()
            .chain(its_socket),
    );
    channel
        .send_with(
            &ToInit::Start { fork },
            &Vec::from_iter(carried.iter().map(AsFd::as_fd)),
        )
        .step(processes, "tell init to start")?;
    drop(carried);
    let watch = Watch {
        job,
        desk: standby.map(|standby| &standby.desk),
        plan: &plan,
        cgroups: &cgroups,
        channel,
        signals,
        deadline: deadline.as_fd(),
        cancel,
        explainer: explain::Explainer::new(&plan),
        sampler: &mut sampler,
        output,
        terminal,
    };
    let mut receipt = watch.until_the_end(&mut init, &mut remains);
    input.finish();
    if let Some(egress) = egress {
        egress.finish(&mut receipt);
    }
    (receipt.controls, receipt.warm) = (reports, fork.is_some());
    let leftovers = Leftovers {
        init,
        _remains: remains,
        _sampler: sampler,
        _cgroups: cgroups,
    };
    Ok((receipt, Some(leftovers)))
}

pub fn take_signals() -> std::io::Result<Signals> {
    // Were it ignored, the kernel would reap children before they could be waited for.
    signal::restore_default(Signal::CHILD);
    signal::block(&[Signal::PIPE, Signal::XFSZ, Signal::TTIN, Signal::TTOU]);
    let heeded = FORWARDED
        .into_iter()
        .chain([Signal::TSTP])
        .filter(|signal| !signal::is_ignored(*signal));
    Signals::take(
        &heeded
            .chain([Signal::WINCH, Signal::CONT])
            .collect::<Vec<_>>(),
    )
}

pub fn settle_identity(
    job: &Job,
    plan: &Plan,
    findings: &mut Vec<Finding>,
) -> Result<(Identity, Trees), Refusal> {
    let identity = Identity::choose(&job.policy, &plan.view);
    if identity.kind != Kind::Dedicated {
        return Ok((identity, Trees::new()));
    }
    match sources::open_as_root(&plan.view, &identity) {
        Ok(trees) => Ok((identity, trees)),
        Err(unmappable) if job.policy.waive.contains(&Control::Identity) => {
            findings.push((Control::Identity, Err(unmappable.refusal)));
            Ok((
                Identity::other(Kind::GrantOwner, unmappable.owner),
                Trees::new(),
            ))
        }
        Err(unmappable) => Err(controls::offer_waiver(
            Control::Identity,
            unmappable.refusal,
        )),
    }
}

fn start_init(
    inheritance: Inheritance<'_>,
    its_end: InitEnd,
    channel: &SupervisorEnd,
    cgroups: &Cgroups,
) -> Result<Child, Refusal> {
    let (identity, on_host) = (inheritance.identity, inheritance.outside.is_none());
    let namespaces = if on_host { 0 } else { init::AT_BIRTH };
    let forked = process::fork(namespaces, cgroups.birthplace(), move |forked| {
        init::main(forked, &its_end, inheritance)
    });
    if on_host {
        return forked.step(Control::Processes, "start init");
    }
    let init = forked.step(Control::Processes, "create a user namespace").map_err(|refusal| {
        refusal.blocked().fix("allow user namespaces: see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, and the seccomp profile of any container around fumehood; or use --backend landlock")
    })?;
    if let Err(refusal) = identity.write_maps(init.pid()) {
        init.kill();
        // If init has failed already, its own account says more.
        let early = hear(channel).err().filter(|early| early.fix.is_some());
        return Err(early.unwrap_or(Refusal {
            is_blocked: identity.kind != Kind::Subordinate,
            ..refusal
        }));
    }
    let _ = channel.send(&ToInit::Mapped);
    Ok(init)
}

fn hear(channel: &SupervisorEnd) -> Result<(FromInit, Vec<OwnedFd>), Refusal> {
    match channel
        .receive()
        .step(Control::Processes, "hear from init")?
    {
        Some((FromInit::Failed(refusal), _)) => Err(refusal),
        Some(word) => Ok(word),
        None => Err(Refusal::of(
            Control::Processes,
            "init died while it was building the walls",
        )),
    }
}
