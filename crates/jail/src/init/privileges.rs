//! Takes a thread's privileges for good, and reads the loss back.

use fumehood_plan::Ceilings;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_policy::{Control, ControlReport, State};
use fumehood_sys::files::{self, word_after};
use fumehood_sys::seccomp::Probe;
use fumehood_sys::{self as sys};
use rustix::fs::{CWD, Gid, Uid};
use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::core_dumps;
use crate::identity::{Identity, Kind};

const USUAL_DESCRIPTORS: u64 = 1024;

/// What a thread is to be left with.
#[derive(Clone, Copy)]
pub struct Remainder<'a> {
    /// `None` keeps the ids that it has.
    pub identity: Option<&'a Identity>,
    pub ceilings: Option<&'a Ceilings>,
    pub capabilities: CapabilitySet,
}

impl<'a> Remainder<'a> {
    pub const NOTHING: Self = Self {
        identity: None,
        ceilings: None,
        capabilities: CapabilitySet::empty(),
    };

    pub fn of_command(identity: &'a Identity, ceilings: &'a Ceilings) -> Self {
        Self {
            identity: Some(identity),
            ceilings: Some(ceilings),
            ..Self::NOTHING
        }
    }
}

/// How the steps went that a waiver may cover.
pub struct Dropped {
    /// Only a holder of capabilities can empty it, and under no_new_privs it gives nothing.
    pub bounding_set: Result<(), Refusal>,
    pub rest: Result<(), Refusal>,
}

/// For init, and so for every command, and for the gate and a template too.
pub fn drop(remainder: Remainder<'_>) -> Result<Dropped, Refusal> {
    let control = Control::Privileges;
    let bounding_set = drop_bounding_set(remainder.capabilities);
    remainder.identity.map_or(Ok(()), assume)?;
    let cpu_time = remainder.ceilings.and_then(|ceilings| ceilings.cpu_time);
    // Each step is tried whatever the others do, so that a waiver gives up only what failed.
    let steps = [
        lower(control, Resource::Core, core_dumps::LIMIT).map(|_| ()),
        // A real-time task is outside a cgroup's quota, and would run before the supervisor.
        match rustix::process::getrlimit(Resource::Rtprio).maximum {
            Some(0) => Ok(()),
            _ => lower(Control::Cpu, Resource::Rtprio, 0).map(|_| ()),
        },
        // The supervisor counts the whole tree's time. This still holds while it is stopped.
        cpu_time.map_or(Ok(()), |most| {
            lower(Control::Cpu, Resource::Cpu, most.as_secs() + 2).map(|_| ())
        }),
        keep_only(remainder.capabilities).step(control, "drop capabilities"),
        rustix::thread::set_no_new_privs(true).step(control, "set no_new_privs"),
    ];
    Ok(Dropped {
        bounding_set,
        rest: steps.into_iter().collect(),
    })
}

/// Changes this thread alone. In a namespace its capabilities survive, since it never leaves that one's uid 0.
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

/// The limit on descriptors for a server's client, unless that would be less than programs expect.
///
/// The kernel counts the descriptors that wait in sockets by uid, and holds each sender to its own limit.
/// With the server's limit, a job of the same uid could keep the server from sending any.
pub fn descriptors_of_a_client() -> Option<u64> {
    let own = rustix::process::getrlimit(Resource::Nofile).current?;
    Some(own / 2).filter(|half| *half >= USUAL_DESCRIPTORS)
}

/// What a template's fork must take on: the limits that init may have lowered, and a client's own.
pub fn limits_for_a_fork() -> Vec<(u32, u64)> {
    let resources = [
        Resource::Core,
        Resource::Cpu,
        Resource::Fsize,
        Resource::Nproc,
        Resource::Rtprio,
    ];
    let lowered = resources.into_iter().filter_map(|resource| {
        let Rlimit { current, maximum } = rustix::process::getrlimit(resource);
        Some((resource as u32, maximum.filter(|_| current == maximum)?))
    });
    let descriptors = descriptors_of_a_client().map(|most| (Resource::Nofile as u32, most));
    lowered.chain(descriptors).collect()
}

/// Lowers both limits, and returns what is read back.
pub fn lower(control: Control, resource: Resource, most: u64) -> Result<u64, Refusal> {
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

fn drop_bounding_set(kept: CapabilitySet) -> Result<(), Refusal> {
    for bit in (0..u64::BITS).filter(|bit| kept.bits() >> bit & 1 == 0) {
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

fn keep_only(kept: CapabilitySet) -> rustix::io::Result<()> {
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: kept,
    };
    rustix::thread::set_capabilities(None, sets)?;
    // So that they survive `execve`.
    (kept.iter()).try_for_each(|it| rustix::thread::configure_capability_in_ambient_set(it, true))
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

    fn is_empty(&self, set: &str) -> bool {
        word_after(&self.status, set).is_some_and(|bits| bits.bytes().all(|digit| digit == b'0'))
    }

    pub fn has_no_bounds(&self) -> bool {
        self.is_empty("CapBnd:")
    }
}

pub fn confirm_none(
    held: Held,
    nesting: Option<&str>,
    has_no_bounds: bool,
) -> Result<ControlReport, Refusal> {
    let (control, Held { status, inherited }) = (Control::Privileges, &held);
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"]
        .into_iter()
        .chain(has_no_bounds.then_some("CapBnd:"))
    {
        confirm(
            control,
            held.is_empty(set),
            format_args!("{set} is not empty"),
        )?;
    }
    confirm(
        control,
        word_after(status, "NoNewPrivs:") == Some("1"),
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
        *inherited == [0, 1, 2],
        format_args!("descriptors {inherited:?} would be inherited"),
    )?;
    let evidence =
        format!("{sets}; NoNewPrivs is 1; {nesting}; only descriptors 0, 1 and 2 survive exec");
    let mechanism = "no capabilities, no_new_privs, and no nested user namespaces";
    Ok(ControlReport::new(State::Enforced, mechanism, evidence))
}
