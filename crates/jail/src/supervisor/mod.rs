//! The process that stays outside: it judges the evidence, keeps the limits and writes the receipt.

pub mod controls;
pub mod denials;
mod egress;
mod explain;
pub mod input;
pub mod output;
mod sampler;
mod terminal;
pub mod transcript;
mod watch;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_policy::{Backend, Control, Receipt};
use rustix::process::Signal;
use rustix::time::{TimerfdClockId, TimerfdFlags};

use crate::cgroup::Cgroups;
use crate::channel::{self, FromInit, SupervisorEnd, ToInit};
use crate::identity::{Identity, Kind};
use crate::init::{self, Inheritance, Namespaces};
use crate::plan::{Job, Plan};
use crate::refusal::{Finding, Refusal, Step};
use crate::sources::{self, Trees};
use crate::sys::process;
use crate::sys::signal::{self, Signals};
use egress::Egress;
use input::Input;
use output::Output;
use sampler::Sampler;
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

/// Runs `job` on this process's standard streams, and ends it if `cancel` becomes readable.
///
/// This takes the process over: it must have one thread, its signals stay blocked, and threads may
/// be left waiting on its streams. Call it once, report, and exit.
pub fn execute(job: &Job, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    supervise(job, cancel).unwrap_or_else(|refusal| Receipt::refused(Backend::Namespaces, refusal))
}

fn supervise(job: &Job, cancel: Option<BorrowedFd<'_>>) -> Result<Receipt, Refusal> {
    let processes = Control::Processes;
    // Were it ignored, the kernel would reap children before they could be waited for.
    signal::restore_default(Signal::CHILD);
    let plan = Plan::resolve(job)?;
    let signals = take_signals().step(processes, "take over signals")?;
    let mut findings = Vec::new();
    let (identity, trees) = settle_identity(job, &plan, &mut findings)?;
    let mut cgroups = Cgroups::create(&plan, job.policy.systemd_scope);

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
        outside: Namespaces::of_this_process()?,
        trees,
        cgroup_entrances: cgroups.entrances()?,
        has_pids_cgroup: cgroups.has("pids"),
        streams: [stdin, stdout, stderr],
        deadline: deadline.as_fd(),
        link: init_link,
    };
    let init = process::fork(init::AT_BIRTH, cgroups.birthplace(), move |forked| init::main(forked, &init_end, inheritance))
        .step(processes, "create a user namespace")
        .map_err(|refusal| {
            refusal.fix("allow user namespaces: see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, and the seccomp profile of any container around fumehood")
        })?;
    let mapped = identity.write_maps(init.pid());
    // If init has failed already, its own account says more.
    let told = mapped.map(|()| channel.send(&ToInit::Mapped));
    if let Err(refusal) = told {
        init.kill();
        return Err(await_ready(&channel)
            .err()
            .filter(|early| early.fix.is_some())
            .unwrap_or(refusal));
    }

    // Init is building the walls, which leaves time for all this.
    findings.extend(controls::limit_cgroups(&plan, &mut cgroups));
    output
        .start()
        .step(Control::Output, "start relaying output")?;
    input
        .start()
        .step(Control::Privileges, "start relaying input")?;
    cgroups.sweep();

    let (from_init, descriptors) = await_ready(&channel)?;
    let mut descriptors = descriptors.into_iter();
    let (Some(proc), Some(scratch)) = (descriptors.next(), descriptors.next()) else {
        return Err(Refusal::of(processes, "init's descriptors did not arrive"));
    };
    let mut sampler = Sampler::new(proc, scratch);
    findings.extend(from_init);
    let egress = Egress::start(link, job, &plan.network, &mut findings)?;
    findings.extend(controls::confirm_outside(
        &plan,
        &cgroups,
        init.pid(),
        &mut sampler,
        &output,
        &deadline,
    ));
    let reports = controls::judge(findings, &job.policy.waive)?;

    let terminal = descriptors
        .next()
        .map(|master| Terminal::attach(master, &mut output));
    let terminal = terminal
        .transpose()
        .step(Control::Privileges, "attach the terminal")?;
    channel
        .send(&ToInit::Start)
        .step(processes, "tell init to start")?;
    let watch = Watch {
        job,
        plan: &plan,
        cgroups: &cgroups,
        channel,
        signals,
        deadline: deadline.as_fd(),
        cancel,
        explainer: explain::Explainer::new(&plan),
        sampler,
        output,
        terminal,
    };
    let mut receipt = watch.until_the_end(init);
    input.finish();
    if let Some(egress) = egress {
        egress.finish(&mut receipt);
    }
    receipt.controls = reports;
    Ok(receipt)
}

pub fn take_signals() -> std::io::Result<Signals> {
    // Were it ignored, the kernel would reap children before they could be waited for.
    signal::restore_default(Signal::CHILD);
    signal::block(&[Signal::PIPE, Signal::TTIN, Signal::TTOU]);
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

fn settle_identity(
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

fn await_ready(channel: &SupervisorEnd) -> Result<(Vec<Finding>, Vec<OwnedFd>), Refusal> {
    match channel
        .receive()
        .step(Control::Processes, "hear from init")?
    {
        Some((FromInit::Ready(findings), descriptors)) => Ok((findings, descriptors)),
        Some((FromInit::Failed(refusal), _)) => Err(refusal),
        _ => Err(Refusal::of(
            Control::Processes,
            "init died while it was building the walls",
        )),
    }
}
