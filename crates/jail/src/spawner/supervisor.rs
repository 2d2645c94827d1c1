//! A supervisor that the spawner has forked.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use fumehood_plan::Plan;
use fumehood_policy::Receipt;
use fumehood_sys::channel::End;
use fumehood_sys::process::{self, Forked};
use serde::{Deserialize, Serialize};

use crate::remote::{self, SupervisorEnd};
use crate::sandbox::{Kept, Sandbox, Setup};
use crate::signals;

/// What one that serves many sandboxes tells the spawner, which answers with the next holder.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Idle,
    /// It could not make a sandbox from what it had kept, and is ending. A holder is still to be answered.
    Stale(Option<SupervisorEnd>),
}

pub type SpawnerEnd = End<SupervisorEnd, Report>;
type OwnEnd = End<Report, SupervisorEnd>;

/// Only the fork takes `plan`. With `spawner`, it goes on to serve other holders.
pub fn fork(
    setup: &Setup,
    plan: &mut Option<Plan>,
    holder: SupervisorEnd,
    spawner: Option<OwnEnd>,
) {
    let mut holder = Some(holder);
    let main = |forked: Forked| {
        let Some(holder) = holder.take() else {
            return 125;
        };
        let templates = setup.template.iter().flat_map(|it| it.descriptors());
        let own = [holder.as_fd()]
            .into_iter()
            .chain(spawner.as_ref().map(AsFd::as_fd));
        let keep: Vec<BorrowedFd<'_>> = own.chain(templates).collect();
        let served = forked.close_all_but(&keep).and_then(|()| {
            let plan = plan
                .take()
                .and_then(|mut plan| plan.renew_scratch().ok().map(|()| plan));
            match (plan, &spawner) {
                (Some(plan), Some(spawner)) => {
                    serve_many(setup, Kept::for_many(plan), holder, spawner)
                }
                (plan, _) => {
                    let created = Sandbox::create_from(setup, plan.map(Kept::for_one).as_mut());
                    remote::serve_in(created, &holder)
                }
            }
        });
        i32::from(served.is_err())
    };
    match process::fork(0, None, main) {
        Ok(supervisor) => _ = supervisor.release(),
        Err(error) => {
            let problem = format_args!("cannot start a supervisor: {error}");
            let refusal = Receipt::refused(setup.policy.backend, problem);
            let _ = holder.map(|holder| holder.send(&Err(refusal.into())));
        }
    }
}

fn serve_many(
    setup: &Setup,
    mut kept: Kept,
    mut holder: SupervisorEnd,
    spawner: &OwnEnd,
) -> io::Result<()> {
    let signals = signals::take()?;
    loop {
        match Sandbox::create_from(setup, Some(&mut kept)) {
            Ok(sandbox) => remote::serve_in(Ok(sandbox), &holder)?,
            // A warm job is tried again by its holder.
            Err(refusal) if setup.template.is_some() => {
                let _ = spawner.send(&Report::Stale(None));
                return holder.send(&Err(refusal));
            }
            Err(_) => return spawner.send(&Report::Stale(Some(holder))),
        }
        // First, so that a holder which asks again at once finds this one idle.
        spawner.send(&Report::Idle)?;
        drop(holder);
        let Some(next) = spawner.receive()? else {
            return Ok(());
        };
        holder = next;
        // They were sent while no command was there to pass them to.
        while signals.next().is_some() {}
    }
}
