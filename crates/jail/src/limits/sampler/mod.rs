//! Measures the tree through /proc, for the limits that the kernel does not keep.

mod holdings;
mod memory;
mod state;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::process::Pid;

use crate::identity::{self, Ids};
use crate::limits::folder::Folder;
use crate::sockets::Sockets;
use fumehood_plan::Plan;
use fumehood_sys::files::{self, stat_field};
use fumehood_sys::tree::Tree;
use state::Scratch;
pub use state::{Sample, Sampler};

pub const INTERVAL: Duration = Duration::from_millis(20);

// Fields of /proc/PID/stat.
const OWN_TICKS: [usize; 2] = [14, 15];
const REAPED_TICKS: [usize; 2] = [16, 17];
const THREADS: usize = 20;
const BIRTH: usize = 22;

impl Sampler {
    pub fn in_namespaces(proc: OwnedFd, scratch: OwnedFd) -> io::Result<Self> {
        Self::new(Tree::of_namespace(proc), Scratch::Mount(scratch), "1")
    }

    pub fn on_host(
        init: Pid,
        scratch: PathBuf,
        ids: Ids,
        supervises_tasks: bool,
    ) -> io::Result<Self> {
        let owner = Some(ids).filter(|ids| ids.uid != Ids::of_this_process().uid);
        Ok(Self {
            owner,
            supervises_tasks,
            ..Self::new(
                Tree::beneath(init)?,
                Scratch::Folder(Folder::new(scratch)),
                "self",
            )?
        })
    }

    pub fn proc(&self) -> &OwnedFd {
        &self.tree.proc
    }

    pub fn members(&self) -> io::Result<Vec<i32>> {
        self.tree.members()
    }

    /// Whether nothing but init is left.
    pub fn is_empty(&self) -> bool {
        self.tree.members().is_ok_and(|members| members.len() <= 1)
    }

    pub fn is_all_stopped(&self) -> bool {
        let is_stopped = |pid| {
            let stat = files::read(&self.tree.proc, format!("{pid}/stat")).unwrap_or_default();
            stat.rsplit_once(") ")
                .is_none_or(|(_, rest)| rest.starts_with(['T', 'Z']))
        };
        self.tree.descendants().all(is_stopped)
    }

    /// Whether some thread is running, or waiting for a processor.
    pub fn is_any_runnable(&self) -> bool {
        let has_runnable_thread = |pid: i32| {
            let threads = files::open(&self.tree.proc, format!("{pid}/task"), OFlags::RDONLY)?;
            let is_runnable = |thread: i32| {
                let stat = files::read(&threads, format!("{thread}/stat")).unwrap_or_default();
                (stat.rsplit_once(") ")).is_some_and(|(_, rest)| rest.starts_with('R'))
            };
            io::Result::Ok((files::numbered_entries(&threads)?.into_iter()).any(is_runnable))
        };
        // A process that has just ended was running a moment ago.
        let mut members = self.tree.members().unwrap_or_default().into_iter();
        members.any(|pid| has_runnable_thread(pid).unwrap_or(true))
    }

    pub fn supervised_tasks(&self, plan: &Plan) -> Option<u64> {
        plan.ceilings.tasks.filter(|_| self.supervises_tasks)
    }

    pub fn supervised_disk(&self, plan: &Plan) -> Option<u64> {
        plan.ceilings
            .disk
            .filter(|_| self.is_on_host() && !self.is_stored)
    }

    fn as_owner<T>(&self, look: impl FnOnce() -> T) -> T {
        match self.owner {
            Some(owner) => identity::as_owner(owner, look),
            None => look(),
        }
    }

    /// `neighbour` is a process in the command's network namespace.
    fn new(tree: Tree, scratch: Scratch, neighbour: &str) -> io::Result<Self> {
        Ok(Self {
            sockets: Sockets::of(&tree.proc, neighbour)?,
            least_shared: None,
            tree,
            scratch,
            owner: None,
            supervises_tasks: false,
            is_stored: false,
            ticks_of_living: HashMap::new(),
            ticks_of_dead: 0,
            most: Sample::default(),
        })
    }

    pub fn sample(&mut self) -> io::Result<Sample> {
        let (mut sample, mut reaped_ticks, mut living) = (Sample::default(), 0, HashMap::new());
        for pid in self.tree.members()? {
            let Ok(stat) = files::read(&self.tree.proc, format!("{pid}/stat")) else {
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

    pub fn scratch_is_full(&self) -> bool {
        let Scratch::Mount(mount) = &self.scratch else {
            return false;
        };
        rustix::fs::fstatvfs(mount).is_ok_and(|scratch| {
            scratch.f_blocks > 0 && (scratch.f_bavail == 0 || scratch.f_favail == 0)
        })
    }
}
