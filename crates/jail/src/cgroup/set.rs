//! A sandbox's cgroups: one in v2, or one for each controller in v1.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_policy::{Control, ControlReport, Policy, State};
use fumehood_sys::channel::Fd;
use fumehood_sys::files::{self, number_after};
use rustix::fs::OFlags;

use super::group::{Group, Version};
use super::place::Placement;

pub(super) const CPU_PERIOD_MICROS: u64 = 100_000;
/// Init's other threads leave its cgroups by exiting, a moment after the first has left.
const EXIT_PATIENCE: Duration = Duration::from_millis(1);

/// The cgroups of one run, removed when dropped. A limit with none is left to the supervisor.
pub struct Cgroups {
    pub(super) placement: Placement,
    /// v1 has no way to kill the whole tree when memory runs out, so it tells the supervisor.
    pub(super) out_of_memory: Option<OwnedFd>,
}

impl Cgroups {
    /// Finds their place, which may be a new scope of systemd's. None is made yet.
    pub fn choose(policy: &Policy, parent: Option<&Path>) -> Self {
        let limits = policy.limits;
        let wanted = [
            limits.memory.map(|_| "memory"),
            limits.tasks.map(|_| "pids"),
            limits.cpus.map(|_| "cpu"),
            limits.cpu_time.map(|_| "cpuacct"),
        ];
        let wanted: Vec<&str> = wanted.into_iter().flatten().collect();
        Self {
            placement: Placement::choose(&wanted, parent, policy.systemd_scope),
            out_of_memory: None,
        }
    }

    pub fn must_stay_alone(&self) -> bool {
        self.placement.must_stay_alone()
    }

    /// Makes the v2 group. Call it once no signal can end this process before it has cleaned up.
    pub fn make_birthplace(&mut self) {
        self.placement.make_v2();
    }

    /// A container's cgroups, for their counts. There are none if its engine is on another machine.
    pub fn of_container(id: &str, pid: i32) -> Self {
        let membership = files::read(rustix::fs::CWD, format!("/proc/{pid}/cgroup"));
        Self {
            placement: Placement::observe(&membership.unwrap_or_default(), id),
            out_of_memory: None,
        }
    }

    pub(super) fn with(&self, controller: &str) -> Option<&Group> {
        self.placement
            .groups
            .iter()
            .find(|group| group.controllers.contains(&controller))
    }

    pub fn has(&self, controller: &str) -> bool {
        self.with(controller).is_some()
    }

    /// Why there are no cgroups, if that can be mended.
    pub fn obstacle(&self) -> Option<&str> {
        self.placement.obstacle.as_deref()
    }

    /// The v2 group to be born in. Moving a process there later costs milliseconds.
    pub fn birthplace(&self) -> Option<BorrowedFd<'_>> {
        let unified = self
            .placement
            .groups
            .iter()
            .find(|group| group.version == Version::V2);
        unified.map(|group| group.dir.as_fd())
    }

    /// Makes the v1 groups, and opens the files that init writes 0 to. A thread that moves only
    /// itself takes no global lock.
    pub fn make_entrances(&mut self) -> Result<Vec<Fd>, Refusal> {
        self.placement.make_v1();
        self.entrances(&[Version::V1])
    }

    /// The files by which a process of one thread leaves them again, if there is a quick way.
    pub fn exits(&self) -> Option<Vec<Fd>> {
        let open = |group: &Group| {
            (group.version == Version::V1).then_some(())?;
            files::open(&group.dir, "../tasks", OFlags::WRONLY)
                .ok()
                .map(Fd)
        };
        self.placement.groups.iter().map(open).collect()
    }

    /// Call it once init has left them. Returns whether all are gone, which they cannot be while a task is in one.
    pub fn remove(&mut self) -> bool {
        let started = Instant::now();
        while !self.placement.groups.iter_mut().all(Group::remove) {
            if started.elapsed() > EXIT_PATIENCE {
                return false;
            }
            std::thread::yield_now();
        }
        true
    }

    /// The same for a process that was born outside all of them.
    pub fn all_entrances(&mut self) -> Result<Vec<Fd>, Refusal> {
        self.placement.make_v1();
        self.entrances(&[Version::V1, Version::V2])
    }

    pub(super) fn entrances(&self, versions: &[Version]) -> Result<Vec<Fd>, Refusal> {
        let open = |group: &Group| {
            let name = match group.version {
                Version::V1 => "tasks",
                Version::V2 => "cgroup.procs",
            };
            files::open(&group.dir, name, OFlags::WRONLY).map(Fd)
        };
        let groups = self.placement.groups.iter();
        let chosen = groups.filter(|group| versions.contains(&group.version));
        (chosen.map(open).collect::<Result<_, _>>())
            .step(Control::Processes, "open the run's cgroup")
    }

    /// Removes the empty cgroups of runs that were killed.
    pub fn sweep(&self) {
        self.placement.sweep();
    }

    /// Checks a /proc/PID/cgroup for the group that has `controller`.
    pub fn confirm_member(
        &self,
        control: Control,
        controller: &str,
        membership: &str,
    ) -> Result<(), Refusal> {
        let holds = self
            .with(controller)
            .is_none_or(|group| group.is_listed_in(membership));
        confirm(
            control,
            holds,
            format_args!("init is not in the run's {controller} cgroup"),
        )
    }

    pub fn limit_tasks(&self, count: u64) -> Option<Result<ControlReport, Refusal>> {
        Some(apply(
            self.with("pids")?,
            Control::Tasks,
            &[("pids.max", &count.to_string())],
        ))
    }

    pub fn limit_cpus(&self, cpus: f64) -> Option<Result<ControlReport, Refusal>> {
        let group = self.with("cpu")?;
        let period = CPU_PERIOD_MICROS.to_string();
        let quota = ((cpus * CPU_PERIOD_MICROS as f64).round() as u64).to_string();
        let report = match group.version {
            Version::V1 => apply(
                group,
                Control::Cpu,
                &[("cpu.cfs_period_us", &period), ("cpu.cfs_quota_us", &quota)],
            ),
            Version::V2 => apply(
                group,
                Control::Cpu,
                &[("cpu.max", &format!("{quota} {period}"))],
            ),
        };
        Some(
            report.map_err(|refusal| {
                refusal.fix("ask for no more CPUs than fumehood's own cgroup has")
            }),
        )
    }

    pub(super) fn count(
        &self,
        controller: &str,
        [v1_file, v2_file]: [&str; 2],
        key: Option<&str>,
    ) -> Option<u64> {
        let group = self.with(controller)?;
        let text = files::read(
            &group.dir,
            if group.version == Version::V1 {
                v1_file
            } else {
                v2_file
            },
        )
        .ok()?;
        key.map_or_else(|| text.trim().parse().ok(), |key| number_after(&text, key))
    }

    /// A file's name starts with that of its controller.
    pub fn read(&self, name: &str) -> Option<String> {
        files::read(&self.with(name.split('.').next()?)?.dir, name).ok()
    }

    pub fn refused_forks(&self) -> Option<u64> {
        self.count("pids", ["pids.events"; 2], Some("max"))
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        let group = self.with("cpuacct")?;
        let files = ["cpuacct.usage", "cpu.stat"];
        match group.version {
            Version::V1 => self.count("cpuacct", files, None).map(Duration::from_nanos),
            Version::V2 => self
                .count("cpuacct", files, Some("usage_usec"))
                .map(Duration::from_micros),
        }
    }
}

/// Writes each setting, and reads it back.
pub(super) fn apply(
    group: &Group,
    control: Control,
    settings: &[(&str, &str)],
) -> Result<ControlReport, Refusal> {
    let mut evidence = Vec::new();
    for &(file, value) in settings {
        let opened = files::open(&group.dir, file, OFlags::RDWR).map(File::from);
        let set = opened.and_then(|mut opened| opened.write_all(value.as_bytes()).map(|()| opened));
        let set = set.step(control, format_args!("set {file} to {value}"))?;
        let mut seen = [0; 64];
        let length = (set.read_at(&mut seen, 0)).step(control, format_args!("read {file} back"))?;
        let seen = String::from_utf8_lossy(seen.get(..length).unwrap_or_default());
        let seen = seen.trim();
        confirm(
            control,
            seen == value,
            format_args!("{file} reads {seen}, not {value}"),
        )?;
        evidence.push(format!("{file} reads {seen}"));
    }
    let mechanism = if group.version == Version::V1 {
        "cgroup v1"
    } else {
        "cgroup v2"
    };
    Ok(ControlReport::new(
        State::Enforced,
        mechanism,
        evidence.join("; "),
    ))
}
