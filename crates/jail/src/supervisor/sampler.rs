//! Measures the tree through the sandbox's own /proc, for the limits that have no cgroup.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{AtFlags, OFlags};

use crate::sys::files::{self, number_after, stat_field};

pub const INTERVAL: Duration = Duration::from_millis(20);

// Fields of /proc/PID/stat.
const OWN_TICKS: [usize; 2] = [14, 15];
const REAPED_TICKS: [usize; 2] = [16, 17];
const THREADS: usize = 20;
const BIRTH: usize = 22;
const RESIDENT_PAGES: usize = 24;

#[derive(Debug, Clone, Copy, Default)]
pub struct Sample {
    pub tasks: u64,
    pub cpu: Duration,
}

pub struct Sampler {
    proc: OwnedFd,
    scratch: OwnedFd,
    /// Each live process's own time, by pid and birth.
    ticks_of_living: HashMap<(i32, u64), u64>,
    /// A process that ignores SIGCHLD is never credited with its children's time. This is the
    /// time that was seen of them.
    ticks_of_dead: u64,
    pub most: Sample,
}

impl Sampler {
    pub fn new(proc: OwnedFd, scratch: OwnedFd) -> Self {
        Self {
            proc,
            scratch,
            ticks_of_living: HashMap::new(),
            ticks_of_dead: 0,
            most: Sample::default(),
        }
    }

    pub fn sample(&mut self) -> io::Result<Sample> {
        let (mut sample, mut reaped_ticks, mut living) = (Sample::default(), 0, HashMap::new());
        for pid in files::numbered_entries(&self.proc)? {
            let Ok(stat) = files::read(&self.proc, format!("{pid}/stat")) else {
                continue;
            };
            let sum = |fields: &[usize]| {
                fields
                    .iter()
                    .filter_map(|field| stat_field(&stat, *field))
                    .sum::<u64>()
            };
            sample.tasks += sum(&[THREADS]);
            reaped_ticks += sum(&REAPED_TICKS);
            living.insert((pid, sum(&[BIRTH])), sum(&OWN_TICKS));
        }
        let before = std::mem::replace(&mut self.ticks_of_living, living);
        let gone = before
            .iter()
            .filter(|(process, _)| !self.ticks_of_living.contains_key(process));
        self.ticks_of_dead += gone.map(|(_, ticks)| ticks).sum::<u64>();
        let ticks =
            self.ticks_of_living.values().sum::<u64>() + reaped_ticks.max(self.ticks_of_dead);
        let millis = ticks * 1000 / rustix::param::clock_ticks_per_second().max(1);
        sample.cpu = Duration::from_millis(millis).max(self.most.cpu);
        self.most = Sample {
            tasks: sample.tasks.max(self.most.tasks),
            ..sample
        };
        Ok(sample)
    }

    /// The folder of a thread that still has the process's memory. Its first thread may have exited.
    fn live_thread(&self, pid: i32) -> Option<String> {
        let threads = files::numbered_entries(
            files::open(&self.proc, format!("{pid}/task"), OFlags::RDONLY).ok()?,
        )
        .ok()?;
        threads.into_iter().find_map(|thread| {
            let folder = format!("{pid}/task/{thread}");
            let pages = stat_field(
                &files::read(&self.proc, format!("{folder}/stat")).ok()?,
                RESIDENT_PAGES,
            )?;
            (pages > 0).then_some(folder)
        })
    }

    /// Memory in use, with the scratch and memory files. Unless `exact`, which is slow, a page
    /// counts once for each process that shares it.
    pub fn memory_bytes(&self, exact: bool) -> u64 {
        let (mut private, mut mapped_shared, mut in_files) = (0, 0, self.scratch_used());
        let mut memory_files = HashSet::new();
        for pid in files::numbered_entries(&self.proc).unwrap_or_default() {
            let Some(folder) = self.live_thread(pid) else {
                continue;
            };
            let read = |name| files::read(&self.proc, format!("{folder}/{name}")).ok();
            let (text, keys) = match exact.then(|| read("smaps_rollup")).flatten() {
                Some(rollup) => (rollup, ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]),
                None => (
                    read("status").unwrap_or_default(),
                    ["RssAnon:", "VmSwap:", "RssShmem:"],
                ),
            };
            let [anonymous, swapped, shared] =
                keys.map(|key| number_after(&text, key).unwrap_or(0) << 10);
            private += anonymous + swapped;
            mapped_shared += shared;
            in_files += self.memory_file_bytes(&folder, &mut memory_files);
        }
        // A mapped file shows in both.
        private + mapped_shared.max(in_files)
    }

    /// What a process holds in memfds that have not been `seen`.
    fn memory_file_bytes(&self, folder: &str, seen: &mut HashSet<u64>) -> u64 {
        let Ok(descriptors) = files::open(&self.proc, format!("{folder}/fd"), OFlags::RDONLY)
        else {
            return 0;
        };
        let numbers = files::numbered_entries(&descriptors).unwrap_or_default();
        let size = |number: i32| {
            let name = number.to_string();
            rustix::fs::readlinkat(&descriptors, &name, Vec::new())
                .ok()
                .filter(|link| link.as_bytes().starts_with(b"/memfd:"))?;
            let stat = rustix::fs::statat(&descriptors, &name, AtFlags::empty()).ok()?;
            seen.insert(stat.st_ino)
                .then(|| stat.st_blocks.unsigned_abs() * 512)
        };
        numbers.into_iter().filter_map(size).sum()
    }

    fn scratch_used(&self) -> u64 {
        rustix::fs::fstatvfs(&self.scratch).map_or(0, |scratch| {
            scratch.f_blocks.saturating_sub(scratch.f_bfree) * scratch.f_frsize
        })
    }

    pub fn scratch_is_full(&self) -> bool {
        rustix::fs::fstatvfs(&self.scratch).is_ok_and(|scratch| {
            scratch.f_blocks > 0 && (scratch.f_bavail == 0 || scratch.f_favail == 0)
        })
    }
}
