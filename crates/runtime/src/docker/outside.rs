//! Reads from this machine's kernel what the started container is, seen from outside it.

use fumehood_jail::cgroup::Cgroups;
use fumehood_jail::streams::Output;
use fumehood_plan::refusal::{Finding, Refusal, confirm, off};
use fumehood_policy::{Control, ControlReport, State, Time};
use fumehood_sys::files;

use super::flavor::Flavor;
use super::inspect::ContainerFacts;
use super::limits;
use super::spec::Spec;

fn read(pid: i32, name: &str) -> String {
    files::read(rustix::fs::CWD, format!("/proc/{pid}/{name}")).unwrap_or_default()
}

/// The container's first process, if it is one of this machine's. A rootless engine may make no
/// cgroup, and then the files that it mounts from the container's own folder show which it is.
pub fn local_pid(running: &ContainerFacts, cgroups: &Cgroups) -> Option<i32> {
    let (pid, folder) = (running.state.pid, format!("containers/{}/", running.id));
    (cgroups.has("cpuacct") || read(pid, "mountinfo").contains(&folder)).then_some(pid)
}

/// An engine may map ids, so the uid inside does not say whose files the command can use.
pub fn confirm_user(spec: &Spec, running: &ContainerFacts, pid: Option<i32>) -> Option<Finding> {
    let control = Control::Identity;
    let status = pid
        .filter(|_| running.shares_the_kernel())
        .map(|pid| read(pid, "status"));
    let seen = status.and_then(|status| files::word_after(&status, "Uid:")?.parse::<u32>().ok());
    let Some(uid) = seen else {
        let problem = "the command would be root in the container, and its uid on this machine cannot be read";
        let refusal = Refusal::of(control, problem).fix("use runc or crun, on this machine");
        return (spec.flavor == Flavor::RootlessDocker).then_some((control, Err(refusal)));
    };
    let wanted = spec.user.uid;
    let holds = uid == wanted || (uid != 0 && !spec.flavor.is_rootless());
    let said = format!("on this machine, its uid is {uid}");
    let report = confirm(control, holds, format_args!("{said}, not {wanted}"))
        .map(|()| ControlReport::new(State::Enforced, "", said))
        .map_err(|refusal| refusal.fix("use a rootless engine only as the user who runs it"));
    Some((control, report))
}

/// For a runtime with a kernel of its own, which the host's cgroup holds as a whole.
pub fn confirm_limits(spec: &Spec, cgroups: &Cgroups) -> Vec<Finding> {
    let mut findings = limits::confirm(spec, "on this machine", |name| cgroups.read(name));
    if spec.tasks().is_some() {
        let report = ControlReport::new(State::Enforced, "", "it counts the runtime's tasks");
        let unseen = ["tasks that the runtime's own kernel runs without one of the host's"];
        findings.push((Control::Tasks, Ok(report.missing(unseen))));
    }
    findings
}

/// What depends on the supervisor, and on its being on the engine's machine.
pub fn confirm_supervision(
    spec: &Spec,
    is_local: bool,
    cgroups: &Cgroups,
    output: &Output,
) -> Vec<Finding> {
    let supervised =
        |mechanism, evidence| ControlReport::new(State::Supervised, mechanism, evidence);
    let mut findings = Vec::new();
    if spec.view.grants().next().is_some() {
        let problem = "the container is not among this machine's processes, so its grants may show another machine's files";
        let local = confirm(Control::Filesystem, is_local, problem);
        let local = local.map_err(|refusal| refusal.fix("use an engine on this machine"));
        findings.push((Control::Filesystem, local.map(|()| off())));
    }
    if let Some(most) = spec.ceilings.cpu_time.map(Time) {
        let report = cgroups.cpu_time().map(|used| {
            let evidence = format!(
                "the count reads {} µs; the limit is {most}",
                used.as_micros()
            );
            supervised("the cgroup's count of CPU time is watched", evidence)
        });
        let unreadable = Refusal::of(
            Control::Cpu,
            "the container's cgroup cannot be read from here",
        )
        .fix("use an engine on this machine that makes cgroups, or --cpu-time none");
        findings.push((Control::Cpu, report.ok_or(unreadable)));
    }
    findings.extend(output.report().map(|report| (Control::Output, Ok(report))));
    findings
}
