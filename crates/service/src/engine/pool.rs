//! Sandboxes made ahead. Each is used once, and the next request is likely to be like the last.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fumehood_policy::Limits;
use fumehood_runtime::handle::Sandbox;

use super::warm::Lease;

/// An older one may show system files that have been replaced since.
const FRESH_FOR: Duration = Duration::from_secs(60);

/// All that differs between the sandboxes of one engine.
#[derive(Clone, PartialEq)]
pub struct Shape {
    /// Without the timeout, which is set when the job comes.
    pub limits: Limits,
    /// It is shown even if it belongs to no toolchain, so it is never a client's choice.
    pub program: Option<String>,
    pub is_warm: bool,
    /// A sandbox holds a grant by inode, and an editor saves a file as a new one.
    pub grants: Vec<Option<(u64, u64)>>,
}

/// A sandbox ends before its lease does, in the order of the fields.
pub struct Made {
    pub sandbox: Sandbox,
    /// If it is warm.
    pub lease: Option<Lease>,
}

impl Made {
    pub fn holds_a_template(&self) -> bool {
        self.lease.as_ref().is_some_and(Lease::is_exclusive)
    }
}

type Waiting = VecDeque<(Shape, Instant, Made)>;

pub struct Pool {
    capacity: usize,
    waiting: Mutex<Waiting>,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            waiting: Mutex::default(),
        }
    }

    pub fn is_kept(&self) -> bool {
        self.capacity > 0
    }

    /// Leaves half for the sandboxes that replace those in use.
    pub fn has_room(&self) -> bool {
        self.waiting().len() < self.capacity / 2
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The oldest that fits, which is the likeliest to be ready. Stale ones are added to `spent`.
    pub fn take(&self, shape: &Shape, spent: &mut Vec<Made>) -> Option<Made> {
        let mut waiting = self.waiting();
        let stale = waiting.partition_point(|(_, made, _)| made.elapsed() > FRESH_FOR);
        spent.extend(waiting.drain(..stale).map(|(.., sandbox)| sandbox));
        let place = waiting.iter().position(|(its, ..)| its == shape)?;
        waiting.remove(place).map(|(.., sandbox)| sandbox)
    }

    /// The oldest that keeps a template from others.
    pub fn take_a_holder(&self) -> Option<Made> {
        let mut waiting = self.waiting();
        let place = waiting.iter().position(|(.., it)| it.holds_a_template())?;
        waiting.remove(place).map(|(.., sandbox)| sandbox)
    }

    /// Returns the one that had to make room.
    pub fn add(&self, shape: Shape, sandbox: Made) -> Option<Made> {
        let mut waiting = self.waiting();
        waiting.push_back((shape, Instant::now(), sandbox));
        let oldest = (waiting.len() > self.capacity).then(|| waiting.pop_front());
        oldest.flatten().map(|(.., sandbox)| sandbox)
    }

    pub fn clear(&self) {
        // Each takes a moment to end, during which others may use the pool.
        let waiting = std::mem::take(&mut *self.waiting());
        drop(waiting);
    }
}
