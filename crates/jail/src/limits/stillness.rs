//! Tells cheaply that no thread of a sandbox has run, and so that it has nothing more than it had.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use fumehood_sys::files;
use rustix::fs::OFlags;

use super::sampler::Sampler;

/// Each holds a descriptor.
const MAX_THREADS: usize = 32;
/// Others can add to its sockets and its files.
const TRUST: Duration = Duration::from_secs(10);

type Counts = [u8; 64];

pub struct Stillness {
    since: Instant,
    /// Each thread's `schedstat`, and what that said.
    threads: Vec<(File, Counts)>,
}

/// `None` if the thread has ended, or the kernel does not count.
fn counts(schedstat: &File) -> Option<Counts> {
    let mut text = [0; 64];
    schedstat.read_at(&mut text, 0).ok()?;
    text.first()
        .is_some_and(|it| (b'1'..=b'9').contains(it))
        .then_some(text)
}

fn threads(sampler: &Sampler) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for pid in sampler.members().ok()? {
        let folder = files::open(sampler.proc(), format!("{pid}/task"), OFlags::RDONLY).ok()?;
        let own = files::numbered_entries(&folder).ok()?;
        all.extend(
            own.iter()
                .map(|thread| format!("{pid}/task/{thread}/schedstat")),
        );
        (all.len() <= MAX_THREADS).then_some(())?;
    }
    Some(all)
}

impl Stillness {
    /// Call it before the check whose result is to be trusted.
    pub fn begin(sampler: &Sampler) -> Option<Self> {
        let paths = threads(sampler)?;
        let watch = |path: &String| {
            let file = File::from(files::open(sampler.proc(), path, OFlags::RDONLY).ok()?);
            counts(&file).map(|it| (file, it))
        };
        let still = Self {
            since: Instant::now(),
            threads: paths.iter().map(watch).collect::<Option<_>>()?,
        };
        // One that was started meanwhile would never be watched.
        (threads(sampler)? == paths).then_some(still)
    }

    pub fn holds(&self) -> bool {
        self.since.elapsed() < TRUST
            && self
                .threads
                .iter()
                .all(|(file, then)| counts(file) == Some(*then))
    }
}
