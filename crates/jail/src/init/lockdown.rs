//! Gives init the identity, limits and filter that a command must have, and reads each back.

use fumehood_plan::refusal::{Finding, Refusal, Step, confirm, off};
use fumehood_plan::{Plan, seccomp};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::seccomp::Probe;
use fumehood_sys::{self as sys, files, startup};
use rustix::fs::CWD;
use rustix::process::{DumpableBehavior, Resource};

use super::privileges::lower;
use crate::identity::{Identity, Kind};

const MAX_USER_NAMESPACES: &str = "/proc/sys/user/max_user_namespaces";

type Confirmed = Result<ControlReport, Refusal>;

fn enforced(mechanism: impl Into<String>, evidence: impl Into<String>) -> Confirmed {
    Ok(ControlReport::new(State::Enforced, mechanism, evidence))
}

fn confirm_ids(identity: &Identity) -> Result<(), Refusal> {
    let control = Control::Identity;
    let (uid, gid) = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    let as_planned = (uid, gid) == (identity.inside.uid, identity.inside.gid);
    confirm(
        control,
        as_planned,
        format_args!("init has uid {uid} and gid {gid}"),
    )?;
    let groups = rustix::process::getgroups().step(control, "read the groups back")?;
    let may_keep_groups = matches!(identity.kind, Kind::Own(_));
    confirm(
        control,
        groups.is_empty() || may_keep_groups,
        "init is still in its caller's groups",
    )
}

pub fn confirm_host_identity(identity: &Identity) -> Confirmed {
    confirm_ids(identity)?;
    let uid = identity.host.uid;
    let root = if uid == 0 {
        "uid 0 with no capabilities: "
    } else {
        ""
    };
    enforced(
        format!("{root}{}", identity.description()),
        format!("the uid reads {uid}"),
    )
}

pub fn confirm_identity(identity: &Identity) -> Confirmed {
    confirm_ids(identity)?;
    let (control, uid) = (Control::Identity, identity.inside.uid);
    let map = files::read(CWD, "/proc/self/uid_map").step(control, "read the uid map back")?;
    let host_uid = files::number_after(&map, &uid.to_string());
    confirm(
        control,
        host_uid == Some(identity.host.uid.into()),
        "the uid map is not as written",
    )?;
    confirm(
        control,
        !identity.is_host_root,
        "the command would have root's uid on the host",
    )
    .map_err(|refusal| refusal.fix("run fumehood as an ordinary user"))?;
    let evidence = format!(
        "uid {uid} inside is uid {} on the host, by /proc/self/uid_map",
        identity.host.uid
    );
    enforced(identity.description(), evidence)
}

pub fn forget_environment(plan: &Plan) -> Confirmed {
    let control = Control::Environment;
    startup::erase_arguments_and_environment().step(control, "erase the caller's environment")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step(control, "close init's memory")?;
    let dumpable =
        rustix::process::dumpable_behavior().step(control, "read the dumpable flag back")?;
    confirm(
        control,
        dumpable == DumpableBehavior::NotDumpable,
        "init's memory can be read",
    )?;
    let left = std::env::vars_os().count();
    confirm(
        control,
        left == 0,
        format_args!("init still has {left} of the caller's variables"),
    )?;
    let evidence = format!(
        "the command is given {} variables; init has none left, and is not dumpable",
        plan.environment.len()
    );
    enforced("a new environment", evidence)
}

pub fn limit_scratch(plan: &Plan) -> Confirmed {
    let control = Control::Disk;
    let Some(wanted) = plan.ceilings.disk.filter(|_| plan.storage.is_none()) else {
        return Ok(off());
    };
    let scratch =
        rustix::fs::statvfs(&plan.view.scratch).step(control, "read the scratch's size back")?;
    let size = scratch.f_blocks.saturating_mul(scratch.f_frsize);
    confirm(
        control,
        size == wanted,
        format_args!("the scratch holds {size} bytes, not {wanted}"),
    )?;
    enforced(
        "a size-limited tmpfs",
        format!(
            "the scratch holds {size} bytes and {} files",
            scratch.f_files
        ),
    )
}

pub fn limit_file_size(plan: &Plan) -> Confirmed {
    let Some(wanted) = plan.ceilings.file_size else {
        return Ok(off());
    };
    enforced(
        "RLIMIT_FSIZE",
        format!(
            "RLIMIT_FSIZE reads {}",
            lower(Control::Disk, Resource::Fsize, wanted)?
        ),
    )
}

/// Since Linux 5.14 the count is kept for each user namespace, so this limits the whole tree. `others`
/// are the tasks outside it that have its uid.
pub fn limit_tasks(plan: &Plan, identity: &Identity, others: u64) -> Confirmed {
    let control = Control::Tasks;
    let Some(tasks) = plan.ceilings.tasks else {
        return Ok(off());
    };
    confirm(
        control,
        !identity.is_host_root,
        "there is no pids cgroup, and RLIMIT_NPROC does not bind root",
    )?;
    let seen = lower(control, Resource::Nproc, tasks + plan.own_tasks + others)?;
    enforced(
        "RLIMIT_NPROC, on a uid or user namespace that no other running sandbox has",
        format!("RLIMIT_NPROC reads {seen}, fumehood's own tasks included"),
    )
}

/// Sets what may be made in this user namespace. Root's /proc is read-only.
pub fn restrain_user_namespace(identity: &Identity) -> Result<(), Refusal> {
    if identity.is_host_root {
        return Ok(());
    }
    let forbidden = files::write(CWD, MAX_USER_NAMESPACES, "0");
    limit_inotify().and(forbidden.step(Control::Privileges, "forbid nested user namespaces"))
}

/// Returns the evidence, or `None` if that is left to the filter.
pub fn confirm_no_nesting(identity: &Identity) -> Result<Option<&'static str>, Refusal> {
    let control = Control::Privileges;
    if identity.is_host_root {
        return Ok(None);
    }
    let allowed =
        files::read(CWD, MAX_USER_NAMESPACES).step(control, "read max_user_namespaces back")?;
    confirm(
        control,
        allowed.trim() == "0",
        "nested user namespaces are still allowed",
    )?;
    Ok(Some("max_user_namespaces reads 0"))
}

/// What is made in a user namespace also counts against the user who made that. So a sandbox gets half.
fn limit_inotify() -> Result<(), Refusal> {
    for kind in ["instances", "watches"] {
        let of_user = files::read(CWD, format!("/proc/sys/fs/inotify/max_user_{kind}"));
        // A kernel without inotify has no such file.
        if let Some(most) = of_user.ok().and_then(|it| it.trim().parse::<u32>().ok()) {
            let half = most.div_ceil(2).to_string();
            files::write(CWD, format!("/proc/sys/user/max_inotify_{kind}"), &half)
                .step(Control::Privileges, "limit inotify")?;
        }
    }
    Ok(())
}

fn install_filter(plan: &Plan) -> Result<usize, Refusal> {
    let program = plan.filter();
    sys::seccomp::install(program)
        .step(Control::Syscalls, "install the seccomp filter")
        .map_err(|refusal| refusal.fix("use a kernel with CONFIG_SECCOMP_FILTER, and allow the seccomp call around fumehood"))?;
    Ok(program.len())
}

/// `installed` is the length of the filter, if the guard has installed its form of it.
pub fn filter_system_calls(plan: &Plan, installed: Option<usize>) -> Confirmed {
    let control = Control::Syscalls;
    let length = installed.map_or_else(|| install_filter(plan), Ok)?;
    for probe in Probe::of_filter(plan.policy.process.allow_ptrace) {
        confirm(
            control,
            sys::seccomp::probe(probe) == Some(probe.when_filtered()),
            "a forbidden call got through",
        )?;
    }
    Ok(report_filter(plan, length))
}

/// Call it once each of [`Probe::of_filter`] has been answered as it should be.
pub fn report_filter(plan: &Plan, length: usize) -> ControlReport {
    let refused = if plan.policy.process.allow_ptrace {
        "keyctl and unshare; the policy allows ptrace"
    } else {
        "ptrace, keyctl and unshare"
    };
    let evidence = format!(
        "a filter of {length} instructions answered its signature call, and refused {refused}"
    );
    ControlReport::new(State::Enforced, "a seccomp allowlist", evidence)
}

/// The command installs the profile just before `execve`, and does not start if that fails.
pub fn confirm_profile(plan: &Plan) -> Option<Finding> {
    plan.profile
        .as_ref()
        .map(|profile| (Control::Syscalls, try_profile(profile)))
}

fn try_profile(profile: &seccomp::Profile) -> Confirmed {
    let control = Control::Syscalls;
    let answer = sys::process::try_filter(profile.program(), Probe::ProfileSignature)
        .step(control, "install the seccomp profile")?;
    confirm(
        control,
        answer == Some(Probe::ProfileSignature.when_filtered()),
        "the seccomp profile did not answer its signature call",
    )?;
    let evidence = format!(
        "the profile, of {} instructions, answered its own in a trial process",
        profile.program().len()
    );
    enforced(profile.description(), evidence)
}
