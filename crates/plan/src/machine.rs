//! The machine as a sandbox sees it: the harmless parts of /sys, and its own limits in the places where
//! runtimes look for them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::ceilings::Ceilings;
use crate::paths::is_within;
use crate::view::{NewFile, Origin, View};

/// Processors and memory nodes. The rest names the host's disks, addresses and serial numbers.
const SHOWN: &[&str] = &["/sys/devices/system/cpu", "/sys/devices/system/node"];
const CGROUPS: &str = "/sys/fs/cgroup";
const CPU_PERIOD: u64 = 100_000;
/// Java takes a v1 host for one with no limits unless each of these is mounted.
const CONTROLLERS: [&str; 4] = ["cpuset", "cpuacct", "cpu", "memory"];

/// Cgroup file systems that are mounted, since runtimes look for them in the list of mounts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CgroupMounts {
    pub target: PathBuf,
    /// The controllers of each hierarchy, or none for v2. They lie one on the other.
    pub hierarchies: Vec<String>,
    /// Otherwise the generated files at `target` are put back on top.
    pub has_memory: bool,
}

/// How many processors a command is told of, if that is fewer than it may run on.
pub fn processors(ceilings: &Ceilings) -> Option<usize> {
    let wanted = ceilings.cpus?.ceil() as usize;
    let usable = rustix::thread::sched_getaffinity(None).ok()?.count() as usize;
    (wanted < usable).then_some(wanted.max(1))
}

pub fn expose(view: &mut View, ceilings: &Ceilings, has_mounts: bool) -> Vec<CgroupMounts> {
    // Without mounts, these say no more of the host's processes than /proc does.
    for path in SHOWN.iter().chain((!has_mounts).then_some(&CGROUPS)) {
        view.add_entry(path.into(), Origin::System);
    }
    let cgroups = Path::new(CGROUPS);
    let overlaps = |(path, _): (&PathBuf, _)| is_within(path, cgroups) || is_within(cgroups, path);
    if !has_mounts
        || view.grants().any(overlaps)
        || (ceilings.memory, ceilings.cpus) == (None, None)
    {
        return Vec::new();
    }
    if let Some(bytes) = ceilings.memory.filter(|bytes| *bytes < Ceilings::ram()) {
        view.covers
            .push(NewFile::new("/proc/meminfo", meminfo(bytes)));
    }
    let membership =
        fumehood_sys::files::read(rustix::fs::CWD, "/proc/self/cgroup").unwrap_or_default();
    let hierarchies = membership.lines().filter_map(|line| line.split(':').nth(1));
    let has = |names: &str, wanted: &str| names.split(',').any(|name| name == wanted);
    let v1 = hierarchies.filter(|names| CONTROLLERS.iter().any(|it| has(names, it)));
    let (memory, others): (Vec<_>, Vec<_>) = v1.map(String::from).partition(|it| has(it, "memory"));
    let quota = ceilings
        .cpus
        .map(|cpus| (cpus * CPU_PERIOD as f64).round() as u64);
    let text = |limit: Option<u64>, none: &str| limit.map_or(none.into(), |it| it.to_string());
    let mounts = |folder, hierarchies, has_memory| CgroupMounts {
        target: cgroups.join(folder),
        hierarchies,
        has_memory,
    };
    let (files, mounts) = if memory.is_empty() {
        // From Linux 6.12 this leaves out what is for v2 alone, and older Java then looks no further.
        let listed = CONTROLLERS
            .map(|name| format!("{name}\t0\t1\t1\n"))
            .concat();
        let header = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n";
        let cover = NewFile::new("/proc/cgroups", [header, &listed].concat());
        view.covers.extend(cover.path.exists().then_some(cover));
        let files = [
            ("cgroup.controllers", "cpu memory".into()),
            ("memory.max", text(ceilings.memory, "max")),
            ("cpu.max", format!("{} {CPU_PERIOD}", text(quota, "max"))),
        ];
        (files, vec![mounts("", vec![String::new()], true)])
    } else {
        let files = [
            (
                "memory/memory.limit_in_bytes",
                text(ceilings.memory, "9223372036854771712"),
            ),
            ("cpu/cpu.cfs_quota_us", text(quota, "-1")),
            ("cpu/cpu.cfs_period_us", CPU_PERIOD.to_string()),
        ];
        (
            files,
            vec![mounts("memory", memory, true), mounts("cpu", others, false)],
        )
    };
    let file = |(name, value): (&str, String)| NewFile::new(cgroups.join(name), value + "\n");
    view.files.extend(files.map(file));
    mounts
}

/// It does not change, so all of it reads as free.
fn meminfo(bytes: u64) -> String {
    let all = ["MemTotal", "MemFree", "MemAvailable"].map(|name| (name, bytes >> 10));
    let none = [
        "Buffers",
        "Cached",
        "SwapCached",
        "Active",
        "Inactive",
        "SwapTotal",
        "SwapFree",
        "Dirty",
        "Shmem",
        "Slab",
        "SReclaimable",
        "SUnreclaim",
        "Committed_AS",
    ];
    let lines = all.into_iter().chain(none.map(|name| (name, 0)));
    lines
        .map(|(name, size)| format!("{:<16}{size:>8} kB\n", format!("{name}:")))
        .collect()
}
