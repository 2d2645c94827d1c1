//! The controls that are kept from outside.

use std::os::fd::OwnedFd;
use std::time::Duration;

use fumehood_policy::{Control, ControlReport, State, Time};
use rustix::fs::CWD;
use rustix::process::Pid;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::sampler::{self, Sampler};
use super::stored::StoredFiles;
use crate::cgroup::Cgroups;
use fumehood_plan::Plan;
use fumehood_plan::refusal::{Finding, Refusal, Step, confirm, off};
use fumehood_sys::files;

const UNSEEN_ON_DISK: [&str; 1] =
    ["unlinked files, past what a readable process has open or mapped"];
const UNSEEN_SOCKETS: &str = "sockets that no readable process has open";

/// What the readings of /proc cannot show.
fn unseen(control: Control, is_on_host: bool) -> Vec<&'static str> {
    match control {
        Control::Memory => [
            "pipes, Unix sockets, the overhead on queued packets, and other memory of the kernel's",
            "shared memory that no process has open or mapped",
        ]
        .into_iter()
        .chain(is_on_host.then_some(UNSEEN_SOCKETS))
        .collect(),
        Control::Cpu => vec!["short-lived processes that nobody waits for"],
        _ => Vec::new(),
    }
}

pub fn limit_cgroups(plan: &Plan, cgroups: &mut Cgroups) -> Vec<Finding> {
    let limits = plan.ceilings;
    let applied = [
        (
            Control::Memory,
            limits.memory.and_then(|bytes| cgroups.limit_memory(bytes)),
        ),
        (
            Control::Tasks,
            limits
                .tasks
                .and_then(|tasks| cgroups.limit_tasks(tasks + plan.own_tasks)),
        ),
        (
            Control::Cpu,
            limits.cpus.and_then(|cpus| cgroups.limit_cpus(cpus)),
        ),
    ];
    applied
        .into_iter()
        .filter_map(|(control, report)| Some((control, report?)))
        .collect()
}

fn supervised(mechanism: impl Into<String>, evidence: String) -> ControlReport {
    ControlReport::new(State::Supervised, mechanism, evidence)
}

pub fn confirm_outside(
    plan: &Plan,
    cgroups: &Cgroups,
    init: Pid,
    sampler: &mut Sampler,
) -> Vec<Finding> {
    let limits = plan.ceilings;
    let mut findings = Vec::from(
        [
            Control::Memory,
            Control::Tasks,
            Control::Cpu,
            Control::Time,
            Control::Output,
        ]
        .map(|control| (control, Ok(off()))),
    );
    let membership = files::read(CWD, format!("/proc/{init}/cgroup")).unwrap_or_default();
    let controllers = [
        (Control::Memory, "memory", limits.memory.is_some()),
        (Control::Tasks, "pids", limits.tasks.is_some()),
        (Control::Cpu, "cpu", limits.cpus.is_some()),
        (Control::Cpu, "cpuacct", limits.cpu_time.is_some()),
    ];
    for (control, controller, _) in controllers.into_iter().filter(|(_, _, limited)| *limited) {
        findings.extend(
            cgroups
                .confirm_member(control, controller, &membership)
                .err()
                .map(|refusal| (control, Err(refusal))),
        );
    }

    let (tasks, disk) = (
        sampler.supervised_tasks(plan),
        sampler.supervised_disk(plan),
    );
    findings.extend(disk.map(|most| {
        let mechanism = format!("the scratch is measured every {}", Time(sampler::INTERVAL));
        let held = sampler.bytes_before_any_command();
        let evidence = format!("it holds {held} bytes; the limit is {most}");
        let report = supervised(mechanism, evidence).missing(UNSEEN_ON_DISK);
        (Control::Disk, Ok(report))
    }));
    if let Some((storage, most)) = plan.storage.as_ref().zip(limits.disk) {
        let report = StoredFiles::new(storage, most).report();
        let report =
            report.ok_or_else(|| Refusal::of(Control::Disk, "the store's disk cannot be read"));
        findings.push((Control::Disk, report.map(|it| it.missing(UNSEEN_ON_DISK))));
    }
    let is_on_host = sampler.is_on_host();
    if limits.memory.is_some() && cgroups.has("memory") {
        let report = Cgroups::report_sockets(sampler::INTERVAL);
        let unseen = is_on_host.then_some(UNSEEN_SOCKETS);
        findings.push((Control::Memory, Ok(report.missing(unseen))));
    }
    let mut sampled = |control, doing: &str, limit: String| {
        let report = sampler
            .sample()
            .step(control, "read the sandbox's /proc")
            .map(|sample| {
                let mechanism = format!(
                    "with no cgroup, /proc is read every {} to {doing}",
                    Time(sampler::INTERVAL)
                );
                let mut evidence = format!(
                    "a first reading saw {} of init's tasks; the limit is {limit}",
                    sample.tasks
                );
                evidence.extend(cgroups.obstacle().map(|why| format!("; {why}")));
                supervised(mechanism, evidence).missing(unseen(control, is_on_host))
            });
        (control, report)
    };
    if let Some(most) = tasks {
        findings.push(sampled(Control::Tasks, "count tasks", most.to_string()));
    }
    if let Some(bytes) = limits.memory.filter(|_| !cgroups.has("memory")) {
        findings.push(sampled(
            Control::Memory,
            "add up memory",
            format!("{bytes} bytes"),
        ));
    }
    if let Some(cpus) = limits.cpus.filter(|_| !cgroups.has("cpu")) {
        findings.push(sampled(
            Control::Cpu,
            "pause a tree that is over its share",
            format!("{cpus} CPUs"),
        ));
    }
    if let Some(most) = limits.cpu_time.map(Time) {
        findings.push(match cgroups.cpu_time() {
            Some(used) => {
                let evidence = format!(
                    "the count reads {} µs; the limit is {most}",
                    used.as_micros()
                );
                (
                    Control::Cpu,
                    Ok(supervised(
                        "the cgroup's count of CPU time is watched",
                        evidence,
                    )),
                )
            }
            None => sampled(Control::Cpu, "add up CPU time", most.to_string()),
        });
    }
    findings
}

/// This clock runs on while the machine sleeps.
pub fn new_timer() -> Result<OwnedFd, Refusal> {
    rustix::time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)
        .step(Control::Time, "create a timer")
}

pub fn arm(timer: &OwnedFd, timeout: Duration) -> Result<ControlReport, Refusal> {
    let control = Control::Time;
    let it_value = Timespec::try_from(timeout).step(control, "express the timeout")?;
    let setting = Itimerspec {
        it_interval: Timespec::default(),
        it_value,
    };
    rustix::time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &setting)
        .step(control, "set the timer")?;
    let left = rustix::time::timerfd_gettime(timer)
        .step(control, "read the timer back")?
        .it_value;
    let left = Duration::try_from(left).unwrap_or_default();
    let rang = || files::is_readable(timer);
    confirm(
        control,
        left <= timeout && (!left.is_zero() || rang()),
        "the timer is not running",
    )?;
    Ok(supervised(
        "a timer that both the supervisor and init heed",
        format!("it reads {} ms to go", left.as_millis()),
    ))
}
