//! Checks a running sandbox against the limits that the kernel does not keep by itself.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fumehood_plan::Plan;
use fumehood_policy::Control;
use fumehood_sys::files::Ready;
use fumehood_sys::process::Used;

use super::idle::{self, IdleClock};
use super::sampler::{self, Sampler};
use super::stillness::Stillness;
use super::stored::StoredFiles;
use crate::cgroup::Cgroups;

/// The CPU time that a paused tree may save up, and the debt that shows it is evading the pauses.
const MAX_CPU_CREDIT: f64 = 0.1;
const MAX_CPU_DEBT: f64 = 1.0;

/// How often, and for how long, to look for a kill once memory has run short.
const SHORTAGE_INTERVAL: Duration = Duration::from_millis(2);
const SHORTAGE_WATCH: Duration = Duration::from_secs(5);

/// A tree that has had no processor time for this long is checked less often, where that is wanted.
pub const QUIET: Duration = Duration::from_secs(1);
/// No longer than a large tree can make the wait.
pub const RESTING_INTERVAL: Duration = sampler::INTERVAL.saturating_mul(10);

pub struct Meter {
    plan: Rc<Plan>,
    pub sampler: Sampler,
    pub cgroups: Cgroups,
    /// Whether the tree should be stopped, to keep it to its share of the processor.
    pub is_paused: bool,
    pub has_filled_the_scratch: bool,
    /// When the last check was, and how long after it the next is due.
    schedule: Option<(Instant, Duration)>,
    shortage: Option<Instant>,
    idle: Option<IdleClock>,
    stored: Option<StoredFiles>,
    peak_memory: u64,
    /// What the cgroup and its sockets held together, if that ended the sandbox.
    excess: Option<u64>,
    cpu: Duration,
    /// Seconds of CPU time used beyond the share.
    cpu_debt: f64,
    /// When it last used the processor, if it is to rest.
    last_work: Option<Instant>,
    /// Since before the last check, while it rests.
    stillness: Option<Stillness>,
}

impl Meter {
    pub fn new(plan: Rc<Plan>, sampler: Sampler, cgroups: Cgroups) -> Self {
        let stored = plan.storage.as_ref().zip(plan.ceilings.disk);
        Self {
            stored: stored.map(|(storage, most)| StoredFiles::new(storage, most)),
            plan,
            sampler,
            cgroups,
            is_paused: false,
            has_filled_the_scratch: false,
            schedule: None,
            shortage: None,
            idle: None,
            peak_memory: 0,
            excess: None,
            cpu: Duration::ZERO,
            cpu_debt: 0.0,
            last_work: None,
            stillness: None,
        }
    }

    /// Hundreds of interpreters that wait for a cell would otherwise keep the machine busy with checks.
    pub fn rest_when_quiet(&mut self) {
        self.last_work = Some(Instant::now());
    }

    /// Call it when the tree is about to be given work.
    pub fn wake(&mut self) {
        if let Some(last_work) = &mut self.last_work {
            (*last_work, self.stillness) = (Instant::now(), None);
            self.schedule = (self.schedule).map(|(last, wait)| (last, wait.min(sampler::INTERVAL)));
        }
    }

    /// What the whole sandbox has used so far, while it still runs.
    pub fn so_far(&mut self) -> Used {
        if self.cgroups.cpu_time().is_none() {
            let _ = self.sampler.sample();
        }
        self.total(Used::default())
    }

    /// Call it just before each command starts.
    pub fn start(&mut self, idle_timeout: Option<Duration>) {
        self.wake();
        if self.schedule.is_some() {
            return;
        }
        self.idle = idle_timeout.map(IdleClock::new);
        if self.supervised_memory().is_some() {
            self.sampler.note_hosts_shared_memory();
        }
        self.schedule = self.next_check().map(|wait| (Instant::now(), wait));
    }

    /// How long the supervisor may wait before it calls [`Self::poll`].
    pub fn timeout(&self) -> Option<Duration> {
        let due = self
            .schedule
            .map(|(last, wait)| wait.saturating_sub(last.elapsed()));
        due.into_iter()
            .chain(self.shortage.map(|_| SHORTAGE_INTERVAL))
            .min()
    }

    /// Returns the limit that has been passed, if any. Checks stop while nothing is left to check.
    pub fn poll(&mut self, ready: &Ready, has_commands: bool) -> io::Result<Option<Control>> {
        if let Some(event) = self
            .cgroups
            .out_of_memory_event()
            .filter(|event| ready.has(event))
        {
            rustix::io::read(event, &mut [0; 8])?;
            self.shortage = Some(Instant::now());
        }
        if self.shortage.is_some() && self.cgroups.ran_out_of_memory() {
            return Ok(Some(Control::Memory));
        }
        self.shortage
            .take_if(|since| since.elapsed() > SHORTAGE_WATCH);
        let Some((last, _)) = self.schedule.filter(|(last, wait)| last.elapsed() >= *wait) else {
            return Ok(None);
        };
        if self.stillness.as_ref().is_some_and(Stillness::holds) {
            self.schedule = Some((Instant::now(), RESTING_INTERVAL));
            return Ok(None);
        }
        let is_quiet = |it: &Self| it.last_work.is_some_and(|it| it.elapsed() > QUIET);
        let stillness =
            (is_quiet(self) && !self.is_paused).then(|| Stillness::begin(&self.sampler));
        let (now, is_idle) = (Instant::now(), !has_commands && self.sampler.is_empty());
        let passed = self.check(now - last)?;
        // Reading a large tree may take no more than a tenth of a core.
        let least = match is_quiet(self) {
            true => RESTING_INTERVAL,
            false => (now.elapsed() * 10).min(RESTING_INTERVAL),
        };
        self.stillness = stillness.flatten().filter(|_| is_quiet(self));
        self.is_paused &= !is_idle;
        self.schedule = (self.next_check().filter(|_| !is_idle)).map(|wait| (now, wait.max(least)));
        Ok(passed)
    }

    /// Killing init loses the kernel's own count of what the tree used, so call this first.
    pub fn take_last_reading(&mut self) {
        self.peak_memory = self.peak_memory.max(self.sampler.rough_memory_bytes());
        let _ = self.sampler.sample();
    }

    /// What the whole sandbox has used, given what its reaped processes did.
    pub fn total(&self, reaped: Used) -> Used {
        let counted = self.cgroups.cpu_time().unwrap_or_default();
        let seen = reaped.largest_resident_bytes.max(self.peak_memory);
        Used {
            cpu: counted.max(reaped.cpu).max(self.sampler.most.cpu),
            largest_resident_bytes: self.cgroups.peak_memory().max(self.excess).unwrap_or(seen),
        }
    }

    fn supervised_memory(&self) -> Option<u64> {
        self.plan
            .ceilings
            .memory
            .filter(|_| !self.cgroups.has("memory"))
    }

    fn supervised_cpus(&self) -> Option<f64> {
        self.plan.ceilings.cpus.filter(|_| !self.cgroups.has("cpu"))
    }

    /// Whether some limit needs a reading of the whole tree.
    fn reads_the_tree(&self) -> bool {
        self.supervised_memory().is_some()
            || self.supervised_cpus().is_some()
            || self.sampler.supervised_tasks(&self.plan).is_some()
            || self.sampler.supervised_disk(&self.plan).is_some()
            || (self.plan.ceilings.cpu_time.is_some() && !self.cgroups.has("cpuacct"))
    }

    fn next_check(&self) -> Option<Duration> {
        if self.reads_the_tree() || self.stored.is_some() {
            return Some(sampler::INTERVAL);
        }
        let limits = self.plan.ceilings;
        // Even 64 busy cores could not use up what is left any sooner.
        let of_cpu = (limits.cpu_time)
            .map(|most| (most.saturating_sub(self.cpu) / 64).max(Duration::from_millis(2)));
        let of_sockets = limits.memory.map(|_| sampler::INTERVAL);
        let of_idleness = self.idle.as_ref().map(|_| idle::INTERVAL);
        [of_cpu, of_sockets, of_idleness]
            .into_iter()
            .flatten()
            .min()
    }

    /// Returns the limit that has been passed, if any.
    fn check(&mut self, elapsed: Duration) -> io::Result<Option<Control>> {
        if let Some(most) = self.supervised_memory() {
            let used = self.sampler.memory_bytes(most);
            self.peak_memory = self.peak_memory.max(used);
            if used > most {
                return Ok(Some(Control::Memory));
            }
        } else if let Some(most) = self.plan.ceilings.memory {
            let (sockets, held) = (&self.sampler.sockets, || self.sampler.held_sockets());
            self.excess = self.cgroups.excess_with_sockets(most, sockets, held);
            if self.excess.is_some() {
                return Ok(Some(Control::Memory));
            }
        }
        if let Some(most) = self.sampler.supervised_disk(&self.plan)
            && self.sampler.scratch_bytes() > most
        {
            self.has_filled_the_scratch = true;
            return Ok(Some(Control::Disk));
        }
        let unlinked = || self.sampler.unlinked_bytes_on_disk();
        if (self.stored.as_mut()).is_some_and(|files| files.are_too_large(unlinked)) {
            self.has_filled_the_scratch = true;
            return Ok(Some(Control::Disk));
        }
        if let Some(most) = self.sampler.supervised_tasks(&self.plan)
            && self.sampler.sample()?.tasks > most + self.plan.own_tasks
        {
            return Ok(Some(Control::Tasks));
        }
        if (self.idle.as_mut()).is_some_and(|it| it.has_run_out(&self.sampler, self.is_paused)) {
            return Ok(Some(Control::Time));
        }
        let limits = self.plan.ceilings;
        if limits.cpu_time.is_none() && !self.reads_the_tree() && self.last_work.is_none() {
            return Ok(None);
        }
        let cpu = match self.cgroups.cpu_time() {
            Some(cpu) => cpu,
            None => self.sampler.sample()?.cpu,
        };
        let used = cpu.saturating_sub(std::mem::replace(&mut self.cpu, cpu));
        if let Some(last_work) = self.last_work.as_mut().filter(|_| !used.is_zero()) {
            *last_work = Instant::now();
        }
        if let Some(cpus) = self.supervised_cpus() {
            let owed = used.as_secs_f64() - elapsed.as_secs_f64() * cpus;
            if self.is_paused && owed > 0.0 && self.cpu_debt > MAX_CPU_DEBT * cpus.max(1.0) {
                return Ok(Some(Control::Cpu));
            }
            self.cpu_debt = (self.cpu_debt + owed).max(-MAX_CPU_CREDIT);
            self.is_paused = self.cpu_debt > 0.0;
        }
        Ok(limits
            .cpu_time
            .is_some_and(|most| cpu >= most)
            .then_some(Control::Cpu))
    }
}
