//! Takes from init, for good, all that the command must not have, and reads each loss back.

use std::io;

use fumehood_policy::{Control, ControlReport, State};
use rustix::fs::{CWD, Gid, Uid};
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::identity::{Identity, Kind};
use crate::plan::Plan;
use crate::refusal::{Finding, Refusal, Step, confirm, off};
use crate::sys::files::{self, word_after};
use crate::sys::seccomp::Probe;
use crate::sys::{self, startup};
use crate::{core_dumps, seccomp};

const MAX_USER_NAMESPACES: &str = "/proc/sys/user/max_user_namespaces";

type Confirmed = Result<ControlReport, Refusal>;

fn enforced(mechanism: impl Into<String>, evidence: impl Into<String>) -> Confirmed {
    Ok(ControlReport::new(State::Enforced, mechanism, evidence))
}

/// Changes this thread alone. In a namespace its capabilities survive, since no uid there is root.
pub fn assume(identity: &Identity) -> Result<(), Refusal> {
    let control = Control::Identity;
    let (uid, gid) = (
        Uid::from_raw(identity.inside.uid),
        Gid::from_raw(identity.inside.gid),
    );
    if !matches!(identity.kind, Kind::Own(_)) {
        rustix::thread::set_thread_groups(&[]).step(control, "leave the caller's groups")?;
    }
    rustix::thread::set_thread_res_gid(gid, gid, gid).step(control, "change gid")?;
    rustix::thread::set_thread_res_uid(uid, uid, uid).step(control, "change uid")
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

/// The limits that init may have lowered, as they now stand.
pub fn lowered_limits() -> Vec<(u32, u64)> {
    let resources = [
        Resource::Core,
        Resource::Cpu,
        Resource::Fsize,
        Resource::Nproc,
    ];
    let lowered = resources.into_iter().filter_map(|resource| {
        let Rlimit { current, maximum } = rustix::process::getrlimit(resource);
        Some((resource as u32, maximum.filter(|_| current == maximum)?))
    });
    lowered.collect()
}

/// Lowers both limits, and returns what is read back.
fn lower(control: Control, resource: Resource, most: u64) -> Result<u64, Refusal> {
    let most = rustix::process::getrlimit(resource)
        .maximum
        .map_or(most, |hard| hard.min(most));
    let wanted = Rlimit {
        current: Some(most),
        maximum: Some(most),
    };
    rustix::process::setrlimit(resource, wanted)
        .step(control, format_args!("set the {resource:?} limit"))?;
    let seen = rustix::process::getrlimit(resource);
    confirm(
        control,
        seen == wanted,
        format_args!("the {resource:?} limit reads {:?}", seen.maximum),
    )?;
    Ok(most)
}

pub fn limit_scratch(plan: &Plan) -> Confirmed {
    let control = Control::Disk;
    let Some(wanted) = plan.ceilings.disk else {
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

/// Since Linux 5.14 the count is kept for each user namespace, so this limits the whole tree.
pub fn limit_tasks(plan: &Plan, identity: &Identity) -> Confirmed {
    let control = Control::Tasks;
    let Some(tasks) = plan.ceilings.tasks else {
        return Ok(off());
    };
    confirm(
        control,
        !identity.is_host_root,
        "there is no pids cgroup, and RLIMIT_NPROC does not bind root",
    )?;
    let seen = lower(control, Resource::Nproc, tasks + plan.own_tasks)?;
    enforced(
        "RLIMIT_NPROC, on a uid or user namespace of the run's own",
        format!("RLIMIT_NPROC reads {seen}, init included"),
    )
}

pub fn drop_privileges(plan: &Plan) -> Result<(), Refusal> {
    let control = Control::Privileges;
    // Each step is tried whatever the others do, so that a waiver gives up only what failed.
    let steps = [
        lower(control, Resource::Core, core_dumps::LIMIT).map(drop),
        // The supervisor counts the whole tree's time. This still holds while it is stopped.
        plan.ceilings.cpu_time.map_or(Ok(()), |most| {
            lower(Control::Cpu, Resource::Cpu, most.as_secs() + 2).map(drop)
        }),
        drop_capabilities().step(control, "drop capabilities"),
        rustix::thread::set_no_new_privs(true).step(control, "set no_new_privs"),
    ];
    steps.into_iter().collect()
}

/// Returns the evidence, or `None` if that is left to the filter.
pub fn forbid_user_namespaces(identity: &Identity) -> Result<Option<&'static str>, Refusal> {
    let control = Control::Privileges;
    // Root's /proc is read-only.
    if identity.is_host_root {
        return Ok(None);
    }
    files::write(CWD, MAX_USER_NAMESPACES, "0").step(control, "forbid nested user namespaces")?;
    let allowed =
        files::read(CWD, MAX_USER_NAMESPACES).step(control, "read max_user_namespaces back")?;
    confirm(
        control,
        allowed.trim() == "0",
        "nested user namespaces are still allowed",
    )?;
    Ok(Some("max_user_namespaces reads 0"))
}

pub fn drop_bounding_set() -> Result<(), Refusal> {
    for bit in 0..u64::BITS {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
            1 << bit,
        )) {
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped.step(Control::Privileges, "empty the capability bounding set")?,
        }
    }
    Ok(())
}

fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?)
}

/// What this thread would pass on to the command.
pub struct Held {
    status: String,
    inherited: Vec<i32>,
}

impl Held {
    /// Call it before reads go through the guard, which never opens init's own entries.
    pub fn read() -> Result<Self, Refusal> {
        let control = Control::Privileges;
        Ok(Self {
            status: files::read(CWD, "/proc/thread-self/status")
                .step(control, "read init's status")?,
            inherited: sys::process::inheritable_descriptors().step(control, "list descriptors")?,
        })
    }
}

pub fn confirm_privileges(held: Held, nesting: Option<&str>, has_no_bounds: bool) -> Confirmed {
    let (control, Held { status, inherited }) = (Control::Privileges, held);
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"]
        .into_iter()
        .chain(has_no_bounds.then_some("CapBnd:"))
    {
        let empty =
            word_after(&status, set).is_some_and(|bits| bits.bytes().all(|digit| digit == b'0'));
        confirm(control, empty, format_args!("{set} is not empty"))?;
    }
    confirm(
        control,
        word_after(&status, "NoNewPrivs:") == Some("1"),
        "no_new_privs is not set",
    )?;
    let nesting = if let Some(evidence) = nesting {
        evidence
    } else {
        confirm(
            control,
            sys::seccomp::probe(Probe::Unshare) == Some(libc::EPERM),
            "a nested user namespace can be made",
        )?;
        "unshare is refused"
    };
    let sets = if has_no_bounds {
        "all five capability sets are empty"
    } else {
        "no capability is held"
    };
    confirm(
        control,
        inherited == [0, 1, 2],
        format_args!("descriptors {inherited:?} would be inherited"),
    )?;
    let evidence =
        format!("{sets}; NoNewPrivs is 1; {nesting}; only descriptors 0, 1 and 2 survive exec");
    enforced(
        "no capabilities, no_new_privs, and no nested user namespaces",
        evidence,
    )
}

fn install_filter(plan: &Plan) -> Result<usize, Refusal> {
    let program = seccomp::built_in(plan.filter_options());
    sys::seccomp::install(&program)
        .step(Control::Syscalls, "install the seccomp filter")
        .map_err(|refusal| refusal.fix("use a kernel with CONFIG_SECCOMP_FILTER, and allow the seccomp call around fumehood"))?;
    Ok(program.len())
}

/// `installed` is the length of the filter, if the guard has installed its form of it.
pub fn filter_system_calls(plan: &Plan, installed: Option<usize>) -> Confirmed {
    let control = Control::Syscalls;
    let length = installed.map_or_else(|| install_filter(plan), Ok)?;
    for probe in Probe::OF_FILTER {
        confirm(
            control,
            sys::seccomp::probe(probe) == Some(probe.when_filtered()),
            "a forbidden call got through",
        )?;
    }
    let evidence = format!(
        "a filter of {length} instructions answered its signature call, and refused ptrace, keyctl and unshare"
    );
    enforced("a seccomp allowlist", evidence)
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
