//! Holds the files that a sandbox keeps on the host's disk to its limit.
//!
//! They may be many, so they are added up at once only when the disk has lost enough room for the limit
//! to have been passed. Something else may have made room, so any other change is looked into as time allows.

use std::path::PathBuf;
use std::time::Instant;

use fumehood_plan::storage::Storage;
use fumehood_policy::{ControlReport, State, Time};

use super::folder::{Folder, TRUST, free_bytes};
use super::sampler;

struct Reading {
    trusted_until: Instant,
    used: u64,
    free: u64,
}

pub struct StoredFiles {
    top: PathBuf,
    counted: Vec<Folder>,
    most: u64,
    last: Option<Reading>,
}

impl StoredFiles {
    pub fn new(storage: &Storage, limit: u64) -> Self {
        Self {
            top: storage.top.clone(),
            counted: storage.counted.iter().cloned().map(Folder::new).collect(),
            most: limit.saturating_add(storage.allowance),
            last: None,
        }
    }

    /// `None` if the disk cannot be read.
    pub fn report(&self) -> Option<ControlReport> {
        let mechanism = format!(
            "the disk's free room is read every {}, and the stored files are measured when it changes",
            Time(sampler::INTERVAL)
        );
        let evidence = format!(
            "{} bytes are free; the limit is {}",
            free_bytes(&self.top)?,
            self.most
        );
        Some(ControlReport::new(State::Supervised, mechanism, evidence))
    }

    pub fn are_too_large(&mut self, unlinked: impl FnOnce() -> u64) -> bool {
        let (now, free) = (Instant::now(), free_bytes(&self.top).unwrap_or(0));
        let is_surely_within = |last: &Reading| {
            let most_now = last.used.saturating_add(last.free.saturating_sub(free));
            most_now <= self.most && (free == last.free || now < last.trusted_until)
        };
        if self.last.as_ref().is_some_and(is_surely_within)
            && !self.counted.iter().any(Folder::is_in_doubt)
        {
            return false;
        }
        let named = self.counted.iter().map(Folder::bytes_used);
        let used = named.fold(unlinked(), u64::saturating_add);
        let trusted_until = now + now.elapsed() * TRUST;
        self.last = Some(Reading {
            trusted_until,
            used,
            free,
        });
        used > self.most
    }
}
