//! Compares the files of a container's cgroup with the limits that were asked for.
//!
//! An engine with no cgroups to give may still list those limits.

use fumehood_plan::refusal::{self, Finding};
use fumehood_policy::{Control, ControlReport, State};

use super::inspect::CGROUP_FIX;
use super::spec::{LEAST_SHARE, Spec};

/// Engines share out the processor in periods of 100 ms, and a quota is in microseconds of each.
const NANO_CPUS_IN_A_QUOTA: u64 = 10_000;

/// `read` gives the first row of a file, as it is seen from `place`.
pub fn confirm(spec: &Spec, place: &str, read: impl Fn(&str) -> Option<String>) -> Vec<Finding> {
    let quota = (spec.nano_cpus()).map(|nanos| nanos / NANO_CPUS_IN_A_QUOTA);
    // The kernel rounds memory down to a page, and an engine may round a quota.
    let limits = [
        (
            Control::Memory,
            spec.ceilings.memory,
            LEAST_SHARE,
            ["memory.max", "memory.limit_in_bytes"],
        ),
        (Control::Tasks, spec.tasks(), 1, ["pids.max"; 2]),
        (Control::Cpu, quota, 2, ["cpu.max", "cpu.cfs_quota_us"]),
    ];
    let confirm_one = |(control, most, grain, names): (_, Option<u64>, u64, [&str; 2])| {
        let most = most?;
        let seen = names.into_iter().find_map(|it| Some((it, read(it)?)));
        let (name, row) = seen.unwrap_or(("the cgroup's limit", "missing".into()));
        let value = row.split_whitespace().next().unwrap_or_default();
        let short_by = value.parse().ok().and_then(|value| most.checked_sub(value));
        let said = format!("{place}, {name} is {value}");
        let holds = short_by.is_some_and(|short_by| short_by < grain);
        let found = refusal::confirm(control, holds, format_args!("{said}, not {most}"))
            .map(|()| ControlReport::new(State::Enforced, "", said))
            .map_err(|refusal| refusal.fix(CGROUP_FIX));
        Some((control, found))
    };
    limits.into_iter().filter_map(confirm_one).collect()
}
