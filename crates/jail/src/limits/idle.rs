//! Counts the time in which no thread of a sandbox wants a processor. Load does not add to it.

use std::time::{Duration, Instant};

use super::sampler::Sampler;

pub const INTERVAL: Duration = Duration::from_millis(40);

pub struct IdleClock {
    left: Duration,
    last_look: Instant,
}

impl IdleClock {
    pub fn new(most: Duration) -> Self {
        Self {
            left: most,
            last_look: Instant::now(),
        }
    }

    /// `is_paused` says that the supervisor has stopped the tree, which is then not to blame.
    pub fn has_run_out(&mut self, sampler: &Sampler, is_paused: bool) -> bool {
        let elapsed = self.last_look.elapsed();
        if elapsed >= INTERVAL {
            self.last_look = Instant::now();
            if !is_paused && !sampler.is_any_runnable() {
                // A supervisor that was itself kept waiting has seen only the end of that time.
                self.left = self.left.saturating_sub(elapsed.min(INTERVAL * 2));
            }
        }
        self.left.is_zero()
    }
}
