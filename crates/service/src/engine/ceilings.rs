//! From the server's ceilings and a request's wishes to the limits of one sandbox.

use std::time::Duration;

use fumehood_plan::Ceilings as Amounts;
use fumehood_policy::{Count, Limit, LimitChanges, Limits, Policy, Size, Time};
use rustix::process::{Resource, getrlimit};

use super::witness::Claim;
use crate::task::{Client, Error};

const MEBIBYTE: u64 = 1 << 20;
const SMALL_DISK: u64 = 4 * MEBIBYTE;

#[derive(Clone, Copy)]
pub struct Ceilings {
    pub program: Limits,
    pub compiler: Limits,
}

/// The limits of one sandbox.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub limits: Limits,
    /// How long it may sleep or wait, in all.
    pub idle: Option<Duration>,
    /// Whether it reaches its timeout only by waiting for a processor.
    pub has_backstop: bool,
}

impl Ceilings {
    /// `changes` are the operator's, for compilers.
    pub fn new(program: Limits, changes: LimitChanges) -> Self {
        let at_least = |size: Option<Size>, mebibytes| {
            size.map(|size| Size::Bytes(bytes(size).max(mebibytes * MEBIBYTE)))
        };
        let mut compiler = Limits {
            memory: at_least(program.memory, 1024),
            tasks: program.tasks.map(|count| Count(count.0.max(256))),
            cpu_time: (program.cpu_time).map(|time| Time(time.0.max(Duration::from_secs(30)))),
            disk: at_least(program.disk, 512),
            file_size: at_least(program.file_size, 256),
            ..program
        };
        compiler.apply(changes);
        compiler.output = compiler.output.or(program.output);
        Self { program, compiler }
    }

    pub fn of(mut self, client: &Client) -> Self {
        self.program.tighten(client.limits, Amounts::ram());
        self.compiler.tighten(client.compile_limits, Amounts::ram());
        self
    }
}

pub fn bytes(size: Size) -> u64 {
    size.bytes(Amounts::ram())
}

/// What files of these sizes take, in whole blocks.
pub fn on_disk(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.map(|it| it.next_multiple_of(4096)).sum()
}

pub fn lower(mut limits: Limits, changes: LimitChanges, is_lenient: bool) -> Result<Limits, Error> {
    let kept = limits.tighten(changes, Amounts::ram());
    if !kept.is_empty() && !is_lenient {
        return Err(Error::Invalid(format!(
            "a request can only lower this server's limits: {}",
            kept.join(", ")
        )));
    }
    let checked = Policy {
        limits,
        ..Policy::clean()
    }
    .check();
    checked
        .map(|()| limits)
        .map_err(|error| Error::Invalid(error.to_string()))
}

/// As large as the memory limit. Each thread reserves as much, which Linux refuses past its RAM.
pub fn stack_for(limits: &Limits) -> Option<Limit<Size>> {
    let most = getrlimit(Resource::Stack).maximum.unwrap_or(u64::MAX);
    let wanted = bytes(limits.memory?).max(8 * MEBIBYTE);
    Some(Limit(Some(Size::Bytes(
        wanted.min(Amounts::ram() / 2).min(most),
    ))))
}

impl Allowance {
    pub fn by_the_clock(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// The timeout then bounds processor time and idle time, neither of which grows with load.
    pub fn by_processor_time(asked: Limits, ceiling: &Limits) -> Self {
        let [timeout, cpu_time] = [asked.timeout, asked.cpu_time].map(|it| it.map(|time| time.0));
        let least = |times: [Option<Duration>; 2]| times.into_iter().flatten().min();
        let generous = cpu_time
            .filter(|_| asked.timeout == ceiling.timeout)
            .map(|time| {
                time.saturating_mul(2)
                    .saturating_add(Duration::from_secs(1))
            });
        let (cpu_time, idle) = (least([timeout, cpu_time]), least([timeout, generous]));
        // A request that slows itself down with `cpus` must not gain time by it.
        let has_backstop = asked.cpus == ceiling.cpus;
        let backstop = |most: Time| match idle.filter(|_| has_backstop) {
            Some(idle) => Time(
                most.0.max(
                    idle.saturating_mul(10)
                        .saturating_add(Duration::from_secs(10)),
                ),
            ),
            None => most,
        };
        Self {
            limits: Limits {
                cpu_time: cpu_time.map(Time),
                timeout: ceiling.timeout.map(backstop),
                ..asked
            },
            idle,
            has_backstop,
        }
    }

    /// If this holds, a program that took its turns would have met another limit before the backstop.
    /// The idle time counts, since a program gets nothing while it sleeps.
    pub fn claim(&self) -> Option<Claim> {
        let work = self.limits.cpu_time?.0.saturating_add(self.idle?);
        let within = self.limits.timeout?.0;
        // The server's own `cpus` may not let a program have that much, and it does not bind a witness.
        let is_within_reach = (self.limits.cpus)
            .is_none_or(|cpus| work.as_secs_f64() <= within.as_secs_f64() * cpus.0);
        is_within_reach.then_some(Claim { work, within })
    }

    /// Adds room for files that the service itself puts in the scratch. Small ones need none
    /// unless the limit is small too, which keeps one job's sandbox like the next.
    pub fn with_room_for(mut self, sizes: &[u64]) -> Self {
        let total = on_disk(sizes.iter().copied());
        self.limits.disk = self.limits.disk.map(|disk| {
            let room = match bytes(disk) {
                _ if total > MEBIBYTE / 4 => total.next_multiple_of(MEBIBYTE),
                ..SMALL_DISK => total,
                _ => return disk,
            };
            Size::Bytes(bytes(disk).saturating_add(room))
        });
        let largest = sizes.iter().copied().max().unwrap_or_default();
        if let Some(most) = self
            .limits
            .file_size
            .as_mut()
            .filter(|it| bytes(**it) < largest)
        {
            *most = Size::Bytes(largest);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_the_servers_own_cpus_hold_back_is_not_blamed() {
        let work_claimed = |cpus: &str| {
            let changes = format!("timeout = '2s'\ncpus = {cpus}");
            let limits = Limits::from(toml::from_str::<LimitChanges>(&changes).unwrap());
            let claim = Allowance::by_processor_time(limits, &limits).claim();
            claim.map(|it| it.work.as_secs())
        };
        assert_eq!(["0.5", "0.05"].map(work_claimed), [Some(4), None]);
    }
}
