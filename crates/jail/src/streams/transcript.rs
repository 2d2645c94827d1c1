//! Keeps the start and the end of what the command prints, for a report, and the end alone for hints.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// How much is kept of each end of a stream.
const KEPT_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, Default)]
pub struct Excerpt {
    pub start: Vec<u8>,
    /// The number of bytes between `start` and `end`.
    pub left_out: u64,
    pub end: VecDeque<u8>,
}

impl Excerpt {
    fn extend(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend(first);
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(KEPT_BYTES);
        self.end.drain(..excess);
        self.left_out += excess as u64;
    }
}

/// Standard output, then standard error. Streams that share a destination count as the first.
#[derive(Debug, Clone, Default)]
pub struct Transcript(Arc<Mutex<[Excerpt; 2]>>);

impl Transcript {
    pub(super) fn record(&self, is_error: bool, bytes: &[u8]) {
        if let Ok([output, error]) = self.0.lock().as_deref_mut() {
            if is_error { error } else { output }.extend(bytes);
        }
    }

    pub fn excerpts(&self) -> [Excerpt; 2] {
        self.0.lock().map(|kept| kept.clone()).unwrap_or_default()
    }
}

/// The end of each stream.
#[derive(Default)]
pub(super) struct LastWords(Mutex<[VecDeque<u8>; 2]>);

impl LastWords {
    pub fn record(&self, is_error: bool, bytes: &[u8]) {
        if let Ok([output, error]) = self.0.lock().as_deref_mut() {
            let end = if is_error { error } else { output };
            end.extend(bytes.rchunks(KEPT_BYTES).next().unwrap_or_default());
            end.drain(..end.len().saturating_sub(KEPT_BYTES));
        }
    }

    pub fn text(&self) -> String {
        let ends = self.0.lock().map(|kept| kept.clone()).unwrap_or_default();
        String::from_utf8_lossy(&ends.map(Vec::from).join(&b'\n')).into()
    }
}
