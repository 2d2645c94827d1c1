//! Measures the tree through /proc, for the limits that the kernel does not keep.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{Gid, OFlags, Uid};
use rustix::process::Pid;

use crate::identity::Ids;
use crate::plan::Plan;
use crate::scratch;
use crate::sys::files::{self, number_after, stat_field};
use crate::tree::Tree;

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

enum Scratch {
    Mount(OwnedFd),
    Folder(PathBuf),
}

pub struct Sampler {
    tree: Tree,
    scratch: Scratch,
    /// Whose processes they are, if root must take that identity to look into them.
    owner: Option<Ids>,
    supervises_tasks: bool,
    /// Each live process's own time, by pid and birth.
    ticks_of_living: HashMap<(i32, u64), u64>,
    /// A process that ignores SIGCHLD is never credited with its children's time. This is the
    /// time that was seen of them.
    ticks_of_dead: u64,
    pub most: Sample,
}

impl Sampler {
    pub fn in_namespaces(proc: OwnedFd, scratch: OwnedFd) -> Self {
        Self::new(Tree::of_namespace(proc), Scratch::Mount(scratch))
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
            ..Self::new(Tree::beneath(init)?, Scratch::Folder(scratch))
        })
    }

    pub fn proc(&self) -> &OwnedFd {
        &self.tree.proc
    }

    pub fn supervised_tasks(&self, plan: &Plan) -> Option<u64> {
        plan.ceilings.tasks.filter(|_| self.supervises_tasks)
    }

    pub fn supervised_disk(&self, plan: &Plan) -> Option<u64> {
        plan.ceilings
            .disk
            .filter(|_| matches!(self.scratch, Scratch::Folder(_)))
    }

    /// Root in a container lacks the capability to look into another uid's processes.
    fn as_owner<T>(&self, look: impl FnOnce() -> T) -> T {
        let Some(owner) = self.owner else {
            return look();
        };
        let own = Ids::of_this_process();
        let _ = rustix::thread::set_thread_res_gid(None, Gid::from_raw(owner.gid), None);
        let _ = rustix::thread::set_thread_res_uid(None, Uid::from_raw(owner.uid), None);
        let seen = look();
        let _ = rustix::thread::set_thread_res_uid(None, Uid::from_raw(own.uid), None);
        let _ = rustix::thread::set_thread_res_gid(None, Gid::from_raw(own.gid), None);
        seen
    }

    fn new(tree: Tree, scratch: Scratch) -> Self {
        Self {
            tree,
            scratch,
            owner: None,
            supervises_tasks: false,
            ticks_of_living: HashMap::new(),
            ticks_of_dead: 0,
            most: Sample::default(),
        }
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

    /// The folder of a thread that still has the process's memory. Its first thread may have exited.
    fn live_thread(&self, pid: i32) -> Option<String> {
        let threads = files::numbered_entries(
            files::open(&self.tree.proc, format!("{pid}/task"), OFlags::RDONLY).ok()?,
        )
        .ok()?;
        threads.into_iter().find_map(|thread| {
            let folder = format!("{pid}/task/{thread}");
            let pages = stat_field(
                &files::read(&self.tree.proc, format!("{folder}/stat")).ok()?,
                RESIDENT_PAGES,
            )?;
            (pages > 0).then_some(folder)
        })
    }

    /// Memory in use, with the scratch and memory files. Unless `exact`, which is slow, a page
    /// counts once for each process that shares it.
    pub fn memory_bytes(&self, exact: bool) -> u64 {
        let in_scratch = self.scratch_in_memory();
        self.as_owner(|| self.memory_bytes_with(in_scratch, exact))
    }

    fn memory_bytes_with(&self, mut in_files: u64, exact: bool) -> u64 {
        let (mut private, mut mapped_shared) = (0, 0);
        let mut memory_files = HashSet::new();
        for pid in self.tree.members().unwrap_or_default() {
            let Some(folder) = self.live_thread(pid) else {
                continue;
            };
            let read = |name| files::read(&self.tree.proc, format!("{folder}/{name}")).ok();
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
            in_files += self.held_bytes(&folder, &mut memory_files, |path| {
                path.starts_with(b"/memfd:")
            });
        }
        // A mapped file shows in both.
        private + mapped_shared.max(in_files)
    }

    /// What a process holds in open files that have not been `seen`, and whose path is `wanted`.
    fn held_bytes(
        &self,
        folder: &str,
        seen: &mut HashSet<u64>,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> u64 {
        let held = self
            .tree
            .open_files(folder)
            .into_iter()
            .filter(|(path, stat)| wanted(path) && seen.insert(stat.st_ino));
        held.map(|(_, stat)| stat.st_blocks.unsigned_abs() * 512)
            .sum()
    }

    pub fn scratch_bytes(&self) -> u64 {
        match &self.scratch {
            Scratch::Mount(mount) => rustix::fs::fstatvfs(mount).map_or(0, |scratch| {
                scratch.f_blocks.saturating_sub(scratch.f_bfree) * scratch.f_frsize
            }),
            Scratch::Folder(folder) => {
                let mut seen = HashSet::new();
                let is_unlinked = |path: &[u8]| {
                    path.starts_with(folder.as_os_str().as_encoded_bytes())
                        && path.ends_with(b" (deleted)")
                };
                let unlinked = || {
                    self.tree
                        .descendants()
                        .filter_map(|pid| self.live_thread(pid))
                        .map(|thread| self.held_bytes(&thread, &mut seen, is_unlinked))
                        .sum::<u64>()
                };
                scratch::bytes_used(folder) + self.as_owner(unlinked)
            }
        }
    }

    fn scratch_in_memory(&self) -> u64 {
        match &self.scratch {
            Scratch::Folder(folder)
                if rustix::fs::statfs(folder)
                    .is_ok_and(|system| system.f_type != libc::TMPFS_MAGIC) =>
            {
                0
            }
            _ => self.scratch_bytes(),
        }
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
