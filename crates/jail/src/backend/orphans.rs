//! What init leaves when it is killed and has no namespaces to take everything with it.

use std::io;

use fumehood_sys::files;
use fumehood_sys::tree::{self, Tree};
use rustix::fs::CWD;
use rustix::process::{Pid, Signal, WaitOptions};

/// Makes this process the parent of every descendant that loses its own.
pub fn adopt() -> rustix::io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
}

/// Only in the first pid namespace is process 1 sure to reap them.
pub fn are_sure_to_be_reaped() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|it| it.st_ino == FIRST_PID_NAMESPACE)
}

pub fn may_exist() -> bool {
    use rustix::process::{WaitId, WaitIdOptions};
    rustix::process::waitid(
        WaitId::All,
        WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
    )
    .is_ok()
}

pub fn filter_count(process: impl std::fmt::Display) -> Option<u64> {
    let status = files::read(CWD, format!("/proc/{process}/status")).ok()?;
    files::number_after(&status, "Seccomp_filters:")
}

/// A shell can hand children of its own to the program that it becomes. Unlike those, the run's
/// have more filters than this process, and can never lose one.
pub fn kill_the_filtered() -> io::Result<()> {
    let own = filter_count("self");
    kill(|pid| filter_count(pid) > own)
}

/// Returns once no child of this process is an orphan.
pub fn kill(is_orphan: impl Fn(i32) -> bool) -> io::Result<()> {
    let this = rustix::process::getpid();
    let tree = Tree::beneath(this)?;
    loop {
        let mut orphans = tree::children(&tree.proc, this.as_raw_pid())?;
        orphans.retain(|pid| is_orphan(*pid));
        if orphans.is_empty() {
            return Ok(());
        }
        let orphans = Vec::from_iter(orphans.into_iter().filter_map(Pid::from_raw));
        for orphan in &orphans {
            rustix::process::kill_process(*orphan, Signal::KILL)?;
        }
        for orphan in orphans {
            rustix::process::waitpid(Some(orphan), WaitOptions::empty())?;
        }
    }
}
