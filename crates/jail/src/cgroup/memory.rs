//! The memory cgroup, and the socket buffers that it does not hold to its limit.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use fumehood_policy::{Control, ControlReport, State, Time};
use rustix::event::EventfdFlags;
use rustix::fs::OFlags;

use super::group::{Group, Version};
use super::set::{Cgroups, apply};
use crate::sockets::Sockets;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_sys::files::{self, number_after};

/// v1 counts TCP and UDP apart from all other memory, and only once this is set.
const V1_SOCKET_LIMIT: &str = "memory.kmem.tcp.limit_in_bytes";
/// Sockets may hold the limit divided by this before they end a run. A group that is full of caches
/// which v1 does not tell apart is then not ended by its first connection.
const SOCKET_ALLOWANCE_DIVISOR: u64 = 16;

impl Cgroups {
    pub fn limit_memory(&mut self, bytes: u64) -> Option<Result<ControlReport, Refusal>> {
        let group = self.with("memory")?;
        let bytes = bytes.to_string();
        let bytes = bytes.as_str();
        let swap = match group.version {
            Version::V1 => "memory.memsw.limit_in_bytes",
            Version::V2 => "memory.swap.max",
        };
        // The swap files are missing where the kernel does not count swap.
        let counts_swap = group.offers(swap);
        let settings = match group.version {
            Version::V1 => [
                Some(("memory.limit_in_bytes", bytes)),
                counts_swap.then_some((swap, bytes)),
                (group.offers(V1_SOCKET_LIMIT)).then_some((V1_SOCKET_LIMIT, bytes)),
            ],
            Version::V2 => [
                Some(("memory.max", bytes)),
                counts_swap.then_some((swap, "0")),
                Some(("memory.oom.group", "1")),
            ],
        };
        let settings = Vec::from_iter(settings.into_iter().flatten());
        let report = apply(group, Control::Memory, &settings);
        if group.version == Version::V1 {
            match watch_out_of_memory(group).step(Control::Memory, "watch the memory cgroup") {
                Ok(event) => self.out_of_memory = Some(event),
                Err(refusal) => return Some(Err(refusal)),
            }
        }
        let swap = (!counts_swap).then_some("swap, which this kernel does not count");
        Some(report.map(|report| report.missing(swap)))
    }

    /// Readable when this group, or any above it, is out of memory, just before the kernel chooses
    /// what to kill. So it is only a hint to watch [`Self::ran_out_of_memory`]. Reading clears it.
    pub fn out_of_memory_event(&self) -> Option<BorrowedFd<'_>> {
        self.out_of_memory.as_ref().map(AsFd::as_fd)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let files = ["memory.oom_control", "memory.events"];
        self.count("memory", files, Some("oom_kill")) > Some(0)
    }

    pub fn peak_memory(&self) -> Option<u64> {
        self.count("memory", ["memory.max_usage_in_bytes", "memory.peak"], None)
    }

    /// The report of a supervisor that will call [`Self::excess_with_sockets`] at each `interval`.
    pub fn report_sockets(interval: Duration) -> ControlReport {
        let mechanism = format!("socket buffers are added every {}", Time(interval));
        let report = ControlReport::new(State::Supervised, mechanism, "the socket tables are open");
        report.missing([
            "socket buffers up to a sixteenth of the limit",
            "the kernel's overhead on packets that no cgroup is charged with",
        ])
    }

    /// What the group uses with its sockets, if they take it past `most`. `held` is as for
    /// [`Sockets::queued`].
    pub fn excess_with_sockets(
        &self,
        most: u64,
        sockets: &Sockets,
        held: impl FnOnce() -> Option<HashSet<u64>>,
    ) -> Option<u64> {
        let is_many = |bytes: &u64| *bytes > most / SOCKET_ALLOWANCE_DIVISOR;
        let bound = Some(sockets.upper_bound()).filter(is_many)?;
        let group = self.with("memory")?;
        let read = |name| files::read(&group.dir, name).unwrap_or_default();
        let number = |name| read(name).trim().parse::<u64>().unwrap_or(0);
        let stat = read("memory.stat");
        let part = |key| number_after(&stat, key).unwrap_or(0);
        let (total, charged) = match group.version {
            Version::V1 => (
                number("memory.usage_in_bytes"),
                number("memory.kmem.tcp.usage_in_bytes"),
            ),
            Version::V2 => (number("memory.current"), part("sock")),
        };
        let others = ["active_file", "inactive_file", "slab_reclaimable", "sock"];
        let rest = total.saturating_sub(others.map(part).iter().sum());
        if rest.saturating_add(bound) <= most {
            return None;
        }
        let queued = sockets.queued(held().as_ref());
        // A container's v1 group is charged with no socket at all.
        let in_sockets = Some((charged + queued.uncharged).max(queued.all)).filter(is_many)?;
        Some(rest + in_sockets).filter(|used| *used > most)
    }
}

fn watch_out_of_memory(group: &Group) -> io::Result<OwnedFd> {
    let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
    let subject = files::open(&group.dir, "memory.oom_control", OFlags::RDONLY)?;
    let request = format!("{} {}", event.as_raw_fd(), subject.as_raw_fd());
    files::write(&group.dir, "cgroup.event_control", &request)?;
    Ok(event)
}
