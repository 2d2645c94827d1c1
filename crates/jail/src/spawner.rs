//! A process that forks a supervisor for each sandbox of a service. That spares an `execve`, and
//! most of the time the planning too.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fumehood_plan::{Plan, Program};
use fumehood_policy::{Backend, Receipt};
use fumehood_sys::channel::End;
use fumehood_sys::{process, signal};
use rustix::process::{Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::remote::{self, SupervisorEnd};
use crate::sandbox::Setup;

/// A plan is used again for this long, so a toolchain that is installed shows almost at once. One that
/// is replaced sooner is noticed when the mounts are read back.
const PLAN_LIFE: Duration = Duration::from_secs(1);
const MAX_PLANS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub setup: Setup,
    pub holder: SupervisorEnd,
}

struct Kept {
    made: Instant,
    program: Option<Program>,
    plan: Plan,
}

/// Returns once `orders` is closed and every supervisor has ended. The process must have one thread.
pub fn serve(orders: &End<(), Order>) -> io::Result<()> {
    signal::ignore(Signal::CHILD);
    let mut plans: Vec<Kept> = Vec::new();
    while let Some(Order { setup, holder }) = orders.receive()? {
        plans.retain(|kept| kept.made.elapsed() < PLAN_LIFE);
        let place = find_or_make(&mut plans, &setup);
        let supervise = |forked: process::Forked| {
            let mut keep = vec![holder.as_fd()];
            keep.extend(
                setup
                    .template
                    .iter()
                    .flat_map(|template| template.descriptors()),
            );
            let plan = place.map(|place| plans.swap_remove(place).plan);
            let plan = plan.and_then(|mut plan| plan.renew_scratch().ok().map(|()| plan));
            let served = (forked.close_all_but(&keep))
                .and_then(|()| remote::serve_from(&setup, plan, &holder));
            i32::from(served.is_err())
        };
        match process::fork(0, None, supervise) {
            Ok(supervisor) => _ = supervisor.release(),
            Err(error) => {
                let refusal = Receipt::refused(
                    setup.policy.backend,
                    format_args!("cannot start a supervisor: {error}"),
                );
                let _ = holder.send(&Err(refusal.into()));
            }
        }
    }
    // With SIGCHLD ignored, this waits for all of them.
    let _ = rustix::process::wait(WaitOptions::empty());
    Ok(())
}

/// A grant is looked at anew for each sandbox, so no kept plan can widen one.
fn find_or_make(plans: &mut Vec<Kept>, setup: &Setup) -> Option<usize> {
    let policy = &setup.policy;
    let fits = |kept: &Kept| {
        (&kept.plan.policy, kept.plan.purpose, &kept.program)
            == (policy, setup.purpose, &setup.program)
    };
    let has_grants =
        !policy.read.is_empty() || !policy.write.is_empty() || policy.workspace.is_some();
    plans.iter().position(fits).or_else(|| {
        (!has_grants && policy.backend != Backend::Auto && plans.len() < MAX_PLANS).then_some(())?;
        let plan = setup
            .resolve(policy.backend)
            .ok()
            .filter(Plan::is_self_contained)?;
        // Compiled here, it is compiled for every fork.
        plan.filter();
        plans.push(Kept {
            made: Instant::now(),
            program: setup.program.clone(),
            plan,
        });
        Some(plans.len() - 1)
    })
}
