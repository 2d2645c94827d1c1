//! Tells a machine that had no processor to give from a program that gave its turns away.
//!
//! A program has many ways to wait by choice: it can lower its priority or its session's, keep to a busy
//! processor, or yield. So nothing that it does is read. A thread of the server competes for the processors
//! beside it, and what that thread gets, the program could have had.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const STINT: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(20);

/// Only one witness works at a time, for all of them. Otherwise they would keep each other waiting.
static TURN: Mutex<()> = Mutex::new(());
static WORKED_MICROS: AtomicU64 = AtomicU64::new(0);

/// That a thread can have so much processor time within so much time on the clock.
#[derive(Clone, Copy)]
pub struct Claim {
    pub work: Duration,
    pub within: Duration,
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

fn work_a_stint() {
    let start = thread_time();
    while thread_time().saturating_sub(start) < STINT {}
    WORKED_MICROS.fetch_add(STINT.as_micros() as u64, Relaxed);
}

fn worked() -> Duration {
    Duration::from_micros(WORKED_MICROS.load(Relaxed))
}

fn prove(claim: Claim, is_over: &AtomicBool) -> bool {
    let (started, goal) = (Instant::now(), worked().saturating_add(claim.work));
    while !is_over.load(Relaxed) && started.elapsed() < claim.within {
        if worked() >= goal {
            return true;
        }
        match TURN.try_lock() {
            Ok(_turn) => work_a_stint(),
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
    false
}

/// Also returns whether the claim was proved while `run` ran.
pub fn beside<T>(claim: Option<Claim>, run: impl FnOnce() -> T) -> (T, bool) {
    let (Some(claim), is_over) = (claim, &AtomicBool::new(false)) else {
        return (run(), false);
    };
    std::thread::scope(|scope| {
        let witness =
            std::thread::Builder::new().spawn_scoped(scope, move || prove(claim, is_over));
        let ran = run();
        is_over.store(true, Relaxed);
        (ran, witness.is_ok_and(|it| it.join().unwrap_or(false)))
    })
}
