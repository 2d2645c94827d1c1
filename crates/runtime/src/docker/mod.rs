//! Runs a job in a disposable container, through the `docker` command.
//!
//! The container is created from a [`spec`], [`inspect`]ed, and only then started. Its first
//! program is a [`gate`], which tells what the kernel shows [`inside`] and then becomes the command.

mod client;
mod engine;
mod flavor;
mod gate;
mod grants;
mod inside;
mod inspect;
mod limits;
mod mounts;
mod outside;
mod spec;
mod support;
mod watch;

use std::os::fd::BorrowedFd;

use fumehood_jail::Job;
use fumehood_jail::cgroup::Cgroups;
use fumehood_jail::findings::judge;
use fumehood_jail::limits::{arm, new_timer};
use fumehood_jail::sockets::Sockets;
use fumehood_jail::streams::{Output, Transcript};
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::{Backend, Control, ControlReport, Image, Receipt, State};

use engine::Container;
use gate::Gate;
use spec::Spec;
use watch::Watch;

pub fn execute(
    job: &Job,
    transcript: Option<Transcript>,
    cancel: Option<BorrowedFd<'_>>,
) -> Receipt {
    let mut image = None;
    let mut receipt = supervise(job, transcript, cancel, &mut image)
        .unwrap_or_else(|refusal| Receipt::refused(Backend::Docker, refusal));
    receipt.image = image;
    receipt
}

fn supervise(
    job: &Job,
    transcript: Option<Transcript>,
    cancel: Option<BorrowedFd<'_>>,
    recorded: &mut Option<Image>,
) -> Result<Receipt, Refusal> {
    let waived = &job.policy.waive;
    support::check(&job.policy)?;
    let mut spec = Spec::resolve(job)?;
    client::check(&job.policy, &spec.view)?;
    fumehood_jail::signals::expect_children();
    let image = engine::find_image(&spec.image)?;
    *recorded = Some(Image::new(spec.image.clone(), image.digest()));
    spec.flavor = engine::flavor(&image, &spec)?;
    let container = Container::create(&spec, &image.id)?;
    let created = container.inspect()?;
    let mut findings = inspect::confirm_settings(&spec, &image, &created);
    judge(findings.clone(), waived)?;

    let mut gate = Gate::start(&container, &spec)?;
    findings.extend(inside::look_around(
        &mut gate,
        &spec,
        created.shares_the_kernel(),
    )?);
    let running = container.inspect()?;
    let cgroups = Cgroups::of_container(&running.id, running.state.pid);
    let local_pid = outside::local_pid(&running, &cgroups);
    if let Some(pid) = local_pid {
        grants::confirm_unchanged(&spec.view, &spec.mounts, pid)?;
    }
    findings.extend(outside::confirm_user(&spec, &running, local_pid));
    if !created.shares_the_kernel() {
        findings.extend(outside::confirm_limits(&spec, &cgroups));
    }
    let mut output = Output::new(
        spec.ceilings.output,
        transcript,
        fumehood_plan::Purpose::Run,
    )
    .step(Control::Output, "prepare the relays")?;
    gate.furnish(&spec)?;
    let group = gate.process_group(&spec)?;
    // Until here a signal ends this process, and the container's janitor clears up.
    let signals = fumehood_jail::signals::take().step(Control::Processes, "take over signals")?;
    let deadline = new_timer()?;
    findings.extend(outside::confirm_supervision(
        &spec,
        local_pid.is_some(),
        &cgroups,
        &output,
    ));
    let sockets = (cgroups.has("memory"))
        .then(|| Sockets::of(rustix::fs::CWD, format!("/proc/{}", running.state.pid)).ok())
        .flatten();
    let watched = (spec.ceilings.memory).map(|_| report_sockets(sockets.is_some()));
    findings.extend(watched.map(|report| (Control::Memory, Ok(report))));
    findings.extend(spec.ceilings.timeout.map(|timeout| {
        let armed = arm(&deadline, timeout).map(|report| {
            ControlReport::new(
                report.state,
                "a timer that the supervisor heeds",
                report.evidence,
            )
        });
        (Control::Time, armed)
    }));
    let reports = judge(findings, waived)?;

    let cpu_before = cgroups.cpu_time().unwrap_or_default();
    let first_process = local_pid.and_then(watch::first_process);
    let (client, input) = gate
        .open(&spec, &mut output)
        .step(Control::Processes, "start the command")?;
    let watch = Watch {
        job,
        spec: &spec,
        container: &container,
        cgroups,
        sockets,
        cpu_before,
        first_process,
        group,
        client,
        signals,
        deadline,
        cancel,
        output,
    };
    let mut receipt = watch.until_the_end();
    input.finish();
    receipt.controls = reports;
    Ok(receipt)
}

fn report_sockets(are_watched: bool) -> ControlReport {
    if are_watched {
        return Cgroups::report_sockets(watch::SAMPLE_INTERVAL);
    }
    let evidence = "the container's sockets cannot be read from here";
    ControlReport::new(State::Enforced, "", evidence).missing(["socket buffers"])
}
