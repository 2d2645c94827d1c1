//! A tree of processes, as /proc shows them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, OFlags, Stat};
use rustix::process::{Pid, Signal, WaitOptions};

use crate::files;

const PARENT_FIELD: usize = 4;

pub struct Tree {
    pub proc: OwnedFd,
    /// `None` in a pid namespace, where every process belongs.
    root: Option<i32>,
}

impl Tree {
    pub fn of_namespace(proc: OwnedFd) -> Self {
        Self { proc, root: None }
    }

    /// `root` must be a subreaper, so that no orphan leaves the tree.
    pub fn beneath(root: Pid) -> io::Result<Self> {
        let proc = files::open(CWD, "/proc", OFlags::RDONLY)?;
        Ok(Self {
            proc,
            root: Some(root.as_raw_pid()),
        })
    }

    /// The root too.
    pub fn members(&self) -> io::Result<Vec<i32>> {
        let Some(root) = self.root else {
            return files::numbered_entries(&self.proc);
        };
        Ok([
            vec![root],
            self.with_descendants(children(&self.proc, root)?),
        ]
        .concat())
    }

    /// Parents come before their children.
    pub fn with_descendants(&self, mut pending: Vec<i32>) -> Vec<i32> {
        let mut members = Vec::new();
        while let Some(pid) = pending.pop() {
            members.push(pid);
            pending.extend(children(&self.proc, pid).unwrap_or_default());
        }
        members
    }

    /// The process itself, its parent, and so on, for as long as they can be found.
    pub fn ancestors(&self, pid: i32) -> impl Iterator<Item = i32> {
        let parent = |pid: &i32| i32::try_from(self.stat_field(*pid, PARENT_FIELD)?).ok();
        std::iter::successors(Some(pid), parent)
    }

    pub fn descendants(&self) -> impl Iterator<Item = i32> {
        let members = self.members().unwrap_or_default().into_iter();
        members.filter(|pid| *pid != self.root.unwrap_or(1))
    }

    /// Whether a process or thread descends from the root. `None` if there is no such one.
    pub fn holds(&self, pid: i32) -> Option<bool> {
        let parent_of = |pid| {
            self.stat_field(pid, PARENT_FIELD)
                .and_then(|parent| i32::try_from(parent).ok())
        };
        let mut parent = parent_of(pid)?;
        while parent > 1 && Some(parent) != self.root {
            // An ancestor that has just ended has left its children to another.
            parent = parent_of(parent).or_else(|| parent_of(pid).filter(|new| *new != parent))?;
        }
        Some(Some(parent) == self.root)
    }

    pub fn stat_field(&self, pid: i32, field: usize) -> Option<u64> {
        files::stat_field(&files::read(&self.proc, format!("{pid}/stat")).ok()?, field)
    }

    /// What a process has open: where each descriptor leads, and its status.
    pub fn open_files(&self, process: impl std::fmt::Display) -> Vec<(Vec<u8>, Stat)> {
        let Ok(folder) = files::open(&self.proc, format!("{process}/fd"), OFlags::RDONLY) else {
            return Vec::new();
        };
        let describe = |number: i32| {
            let name = number.to_string();
            let link = rustix::fs::readlinkat(&folder, &name, Vec::new()).ok()?;
            Some((
                link.into_bytes(),
                rustix::fs::statat(&folder, &name, AtFlags::empty()).ok()?,
            ))
        };
        files::numbered_entries(&folder)
            .unwrap_or_default()
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    /// For the root to call. It is not signalled itself.
    pub fn signal(&self, signal: Signal) {
        if self.root.is_some() {
            for pid in self.descendants().filter_map(Pid::from_raw) {
                let _ = rustix::process::kill_process(pid, signal);
            }
        } else if rustix::process::getpid().is_init() {
            // `kill(-1)`, which from process 1 reaches its namespace and nothing else.
            let _ = rustix::process::kill_process_group(Pid::INIT, signal);
        }
    }

    /// For the root to call. Returns once it has reaped every other member. If it cannot find them,
    /// the root must exit, so that the supervisor inherits them.
    pub fn end(&self) -> io::Result<()> {
        while rustix::process::wait(WaitOptions::NOHANG).is_ok() {
            self.root
                .map(|root| children(&self.proc, root))
                .transpose()?;
            self.signal(Signal::KILL);
            // A walk can miss a process that forks and exits, so this never waits for long.
            if !reap_those_ended() {
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        }
        Ok(())
    }
}

/// Returns whether there were any.
fn reap_those_ended() -> bool {
    let ended = std::iter::from_fn(|| rustix::process::wait(WaitOptions::NOHANG).ok().flatten());
    ended.count() > 0
}

pub fn children(proc: impl AsFd, pid: i32) -> io::Result<Vec<i32>> {
    let threads = files::open(proc, format!("{pid}/task"), OFlags::RDONLY)?;
    let mut children = Vec::new();
    for thread in files::numbered_entries(&threads)? {
        match files::read(&threads, format!("{thread}/children")) {
            Ok(list) => children.extend(
                list.split_whitespace()
                    .filter_map(|pid| pid.parse::<i32>().ok()),
            ),
            // Any other thread may just have ended.
            Err(error) if thread == pid => return Err(error),
            Err(_) => {}
        }
    }
    Ok(children)
}
