//! When a relay lets small writes gather in its pipe.
//!
//! A write to a pipe whose reader is asleep pays for waking that, which can cost more than the write.

use std::time::Duration;

const PAUSE: Duration = Duration::from_micros(500);
/// A job that prints little is never made to wait.
const FIRST_READS: u32 = 16;
/// Half of a pipe. A writer that gets this far ahead might be held up by a pause.
const LARGE_BYTES: usize = 32 << 10;
const BYTES_AFTER_A_LARGE_READ: usize = 1 << 20;

#[derive(Default)]
pub struct Pace {
    reads: u32,
    /// Still to be read before the next pause.
    unpaused_bytes: usize,
}

impl Pace {
    /// How long to wait after a read of this length.
    pub fn pause_after(&mut self, length: usize) -> Option<Duration> {
        self.reads = self.reads.saturating_add(1);
        self.unpaused_bytes = match length {
            LARGE_BYTES.. => BYTES_AFTER_A_LARGE_READ,
            _ => self.unpaused_bytes.saturating_sub(length),
        };
        (self.reads > FIRST_READS && self.unpaused_bytes == 0).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_trickle_is_made_to_gather() {
        let mut pace = Pace::default();
        let mut pauses = |count, length| (0..count).flat_map(|_| pace.pause_after(length)).count();
        assert_eq!(pauses(16, 10), 0);
        assert_eq!(pauses(5, 8 << 10), 5);
        assert_eq!(pauses(1, 64 << 10), 0);
        assert_eq!(pauses(127, 8 << 10), 0);
        assert_eq!(pauses(2, 8 << 10), 2);
    }
}
