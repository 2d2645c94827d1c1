//! A process that finds a supervisor for each sandbox of a service.
//!
//! It forks one, which spares an `execve` and most of the time the planning too. While sandboxes of one
//! kind are asked for in quick succession, their supervisors stay, and serve one holder after another.

mod supervisor;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fumehood_plan::Plan;
use fumehood_policy::Backend;
use fumehood_sys::channel::{self, End};
use fumehood_sys::{files, signal};
use rustix::process::{Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::remote::SupervisorEnd;
use crate::sandbox::{Kept, Setup};
use crate::warm::Template;
use supervisor::{Report, SpawnerEnd};

/// A plan is trusted for this long, so a toolchain that is installed or replaced shows almost at once.
const PLAN_LIFE: Duration = Duration::from_secs(1);
/// Supervisors are replaced this often even if the plan stays the same, since it does not list the
/// host's mounts.
const SUPERVISOR_LIFE: Duration = Duration::from_secs(30);
/// A supervisor is not kept for a longer pause between orders.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_KINDS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub setup: Setup,
    pub holder: SupervisorEnd,
}

/// Sandboxes that are made from one plan.
struct Kind {
    setup: Setup,
    template: Option<u64>,
    /// Only a fork takes it.
    plan: Option<Plan>,
    checked: Instant,
    asked: Instant,
    /// After this it takes no more orders, and stays only to hear from its busy supervisors.
    retirement: Instant,
    supervisors: Vec<Supervisor>,
}

struct Supervisor {
    channel: SpawnerEnd,
    idle_since: Option<Instant>,
    has_spoken: bool,
}

/// Returns once `orders` is closed and every supervisor has ended. The process must have one thread.
pub fn serve(orders: &End<(), Order>) -> io::Result<()> {
    crate::signals::restore_defaults();
    signal::ignore(Signal::CHILD);
    let mut kinds: Vec<Kind> = Vec::new();
    loop {
        let supervisors = kinds.iter().flat_map(|kind| &kind.supervisors);
        let watched = supervisors
            .map(|it| it.channel.as_fd())
            .chain([orders.as_fd()]);
        let ready = files::readable_among(watched, kinds.iter().filter_map(Kind::timeout).min())?;
        // All that is asked of `ready` comes first, since what follows opens and closes descriptors.
        for supervisor in kinds.iter_mut().flat_map(|kind| &mut kind.supervisors) {
            supervisor.has_spoken = ready.has(&supervisor.channel);
        }
        let has_order = ready.has(orders);
        kinds.iter_mut().for_each(Kind::hear);
        if has_order {
            let Some(order) = orders.receive()? else {
                break;
            };
            fill(&mut kinds, order);
        }
        kinds.retain_mut(Kind::tidy);
    }
    drop(kinds);
    // With SIGCHLD ignored, this waits for all of them.
    let _ = rustix::process::wait(WaitOptions::empty());
    Ok(())
}

fn fill(kinds: &mut Vec<Kind>, Order { setup, holder }: Order) {
    if setup.stored.is_some() || setup.wants_terminal {
        return supervisor::fork(&setup, &mut None, holder, None);
    }
    let template = setup.template.as_ref().and_then(Template::id);
    let mut open = Vec::from_iter(kinds.iter_mut().filter(|kind| kind.time_left().is_some()));
    let mut renewed = None;
    if let Some(kind) = open.iter_mut().find(|kind| kind.fits(&setup, template)) {
        if kind.checked.elapsed() > PLAN_LIFE {
            renewed = plan_for(&setup);
            kind.check(renewed.as_mut());
        }
        if kind.time_left().is_some() {
            return kind.serve(holder);
        }
    } else if open.len() >= MAX_KINDS {
        open.into_iter().take(1).for_each(Kind::retire);
    }
    let mut plan = renewed.or_else(|| plan_for(&setup));
    // Compiled here, it is compiled for every fork.
    plan.as_ref().map(Plan::filter);
    supervisor::fork(&setup, &mut plan, holder, None);
    kinds.extend(plan.map(|plan| Kind {
        setup,
        template,
        plan: Some(plan),
        checked: Instant::now(),
        asked: Instant::now(),
        retirement: Instant::now() + SUPERVISOR_LIFE,
        supervisors: Vec::new(),
    }));
}

/// A grant is looked at anew for each sandbox, so no kept plan can widen one.
fn plan_for(setup: &Setup) -> Option<Plan> {
    let policy = &setup.policy;
    let has_grants =
        !policy.read.is_empty() || !policy.write.is_empty() || policy.workspace.is_some();
    (!has_grants && policy.backend != Backend::Auto).then_some(())?;
    (setup.resolve(policy.backend).ok()).filter(Plan::is_self_contained)
}

impl Kind {
    fn time_left(&self) -> Option<Duration> {
        let left = self.retirement.checked_duration_since(Instant::now());
        left.filter(|left| !left.is_zero())
    }

    fn retire(&mut self) {
        self.retirement = Instant::now();
    }

    fn fits(&self, setup: &Setup, template: Option<u64>) -> bool {
        let own = &self.setup;
        (
            own.purpose,
            &own.program,
            &own.parent_cgroup,
            self.template,
            &own.policy,
        ) == (
            setup.purpose,
            &setup.program,
            &setup.parent_cgroup,
            template,
            &setup.policy,
        )
    }

    fn check(&mut self, renewed: Option<&mut Plan>) {
        self.checked = Instant::now();
        if !(renewed.zip(self.plan.as_ref())).is_some_and(|(new, old)| new.repeats(old)) {
            self.retire();
        }
    }

    fn serve(&mut self, holder: SupervisorEnd) {
        let pause = std::mem::replace(&mut self.asked, Instant::now()).elapsed();
        for supervisor in &mut self.supervisors {
            if supervisor.idle_since.take().is_some() && supervisor.channel.send(&holder).is_ok() {
                return;
            }
        }
        let is_warm = self.template.is_some();
        let stays = pause < PAUSE
            && (self.plan.as_ref()).is_some_and(|plan| Kept::can_serve_many(plan, is_warm));
        let (channel, its_end) = stays.then(channel::pair).and_then(Result::ok).unzip();
        supervisor::fork(&self.setup, &mut self.plan, holder, its_end);
        self.supervisors.extend(channel.map(|channel| Supervisor {
            channel,
            idle_since: None,
            has_spoken: false,
        }));
    }

    fn hear(&mut self) {
        let mut handed_back = Vec::new();
        self.supervisors.retain_mut(|it| {
            match it.has_spoken.then(|| it.channel.receive()) {
                None => {}
                Some(Ok(Some(Report::Idle))) => it.idle_since = Some(Instant::now()),
                Some(Ok(Some(Report::Stale(holder)))) => handed_back.push(holder),
                Some(_) => return false,
            }
            true
        });
        for holder in handed_back {
            self.retire();
            if let Some(holder) = holder {
                supervisor::fork(&self.setup, &mut None, holder, None);
            }
        }
    }

    /// How long until [`Self::tidy`] has something to do.
    fn timeout(&self) -> Option<Duration> {
        let idle = self.supervisors.iter().filter_map(|it| it.idle_since);
        let dismissals = idle.map(|since| PAUSE.saturating_sub(since.elapsed()));
        dismissals.chain(self.time_left()).min()
    }

    /// Dismisses the supervisors that are not wanted. Returns whether this is still needed.
    fn tidy(&mut self) -> bool {
        let is_open = self.time_left().is_some();
        self.supervisors
            .retain(|it| (it.idle_since).is_none_or(|since| is_open && since.elapsed() < PAUSE));
        is_open || !self.supervisors.is_empty()
    }
}
