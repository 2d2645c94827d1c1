//! Making processes.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::{CWD, OFlags};
use rustix::process::{Pid, Signal};

use crate::seccomp::{self, Instruction, Probe};
use crate::{checked, files};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// A child that is killed and reaped when dropped. Until then its pid cannot be reused.
pub struct Child {
    pid: Pid,
    reaped: bool,
}

/// How a child ended, and what it and the descendants that it reaped used.
pub struct Reaped {
    pub status: ExitStatus,
    pub used: Used,
}

#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Used {
    pub cpu: Duration,
    pub largest_resident_bytes: u64,
}

impl Used {
    /// Of the children that this process has reaped, and those that they reaped.
    pub fn by_children() -> Self {
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the kernel writes only to the local, and all zeroes is a valid `rusage`.
        Self::of(unsafe {
            libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
            usage.assume_init()
        })
    }

    fn of(usage: libc::rusage) -> Self {
        let duration = |time: libc::timeval| {
            Duration::from_secs(time.tv_sec.unsigned_abs())
                + Duration::from_micros(time.tv_usec.unsigned_abs())
        };
        Self {
            cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
            largest_resident_bytes: usage.ru_maxrss.unsigned_abs() * 1024,
        }
    }
}

impl Child {
    /// `pid` must be a child of this process that nothing else will wait for.
    pub fn new(pid: i64) -> io::Result<Self> {
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| io::Error::other("the kernel gave no process id"))?;
        Ok(Self { pid, reaped: false })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Leaves it to be reaped by the caller's own `wait`.
    pub fn release(mut self) -> Pid {
        self.reaped = true;
        self.pid
    }

    pub fn kill(&self) {
        if !self.reaped {
            let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        }
    }

    pub fn reap(&mut self) -> io::Result<Reaped> {
        if std::mem::replace(&mut self.reaped, true) {
            return Err(rustix::io::Errno::CHILD.into());
        }
        let mut status = 0;
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the kernel writes only to the two locals, and all zeroes is a valid `rusage`.
        let usage = unsafe {
            checked(libc::wait4(
                self.pid.as_raw_pid(),
                &raw mut status,
                0,
                usage.as_mut_ptr(),
            ))?;
            usage.assume_init()
        };
        Ok(Reaped {
            status: ExitStatus::from_raw(status),
            used: Used::of(usage),
        })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            self.kill();
            let _ = self.reap();
        }
    }
}

pub fn thread_count() -> io::Result<u64> {
    // The folder has two links of its own, and one for each thread.
    Ok(std::fs::metadata("/proc/self/task")?
        .nlink()
        .saturating_sub(2))
}

/// Forks into new namespaces, and into `cgroup` if one is given. The child runs `body` and exits.
pub fn fork(
    namespaces: c_int,
    cgroup: Option<BorrowedFd<'_>>,
    body: impl FnOnce(Forked) -> c_int,
) -> io::Result<Child> {
    confirm_one_thread()?;
    // SAFETY: that has just been checked.
    unsafe { fork_unchecked(namespaces, cgroup, body) }
}

pub(crate) fn confirm_one_thread() -> io::Result<()> {
    if thread_count()? != 1 {
        return Err(io::Error::other("the supervisor has more than one thread"));
    }
    Ok(())
}

/// # Safety
/// No other user of this memory may be running or hold a lock, so that the copy can allocate.
pub(crate) unsafe fn fork_unchecked(
    flags: c_int,
    cgroup: Option<BorrowedFd<'_>>,
    body: impl FnOnce(Forked) -> c_int,
) -> io::Result<Child> {
    // A sibling has its maker's exit signal.
    let exit_signal = if flags & libc::CLONE_PARENT == 0 {
        libc::SIGCHLD
    } else {
        0
    };
    let [flags, exit_signal] = [flags, exit_signal].map(|it| u64::from(it.cast_unsigned()));
    // SAFETY: without CLONE_VM or a stack this is a fork, which the caller has vouched for.
    // `arguments` is a whole `clone_args`, whose pointer fields are all null.
    let pid = checked(unsafe {
        match cgroup {
            // Only clone3 takes a cgroup, but container profiles commonly deny it.
            Some(cgroup) => {
                let cgroup = u64::from(cgroup.as_raw_fd().cast_unsigned());
                let flags = flags | CLONE_INTO_CGROUP;
                let arguments = [flags, 0, 0, 0, exit_signal, 0, 0, 0, 0, 0, cgroup];
                libc::syscall(
                    libc::SYS_clone3,
                    arguments.as_ptr(),
                    size_of_val(&arguments),
                )
            }
            None => libc::syscall(
                libc::SYS_clone,
                flags | exit_signal,
                0usize,
                0usize,
                0usize,
                0usize,
            ),
        }
    })?;
    if pid != 0 {
        return Child::new(pid);
    }
    // Unwinding would run the supervisor's destructors a second time, in this copy.
    let status = catch_unwind(AssertUnwindSafe(|| body(Forked(())))).unwrap_or(125);
    // SAFETY: ends the process at once, which runs no code.
    unsafe { libc::_exit(status) }
}

/// As [`fork`], for a process that may have threads.
///
/// # Safety
/// `body` must neither allocate nor take a lock, since another thread could have held it.
pub(crate) unsafe fn fork_among_threads(body: impl FnOnce(Forked)) -> io::Result<Child> {
    // SAFETY: without CLONE_VM or a stack this is a fork, and the caller vouches for `body`.
    let pid = unsafe {
        libc::syscall(
            libc::SYS_clone,
            libc::SIGCHLD,
            0usize,
            0usize,
            0usize,
            0usize,
        )
    };
    if checked(pid)? != 0 {
        return Child::new(pid);
    }
    let _even_if_it_unwinds = ExitOnDrop;
    body(Forked(()));
    // SAFETY: ends the process at once, which runs no code.
    unsafe { libc::_exit(0) }
}

/// Proof of being in the child of [`fork`], which never returns to its caller's frames.
pub struct Forked(());

impl Forked {
    /// Closes every descriptor but the standard three and `keep`, which must be all that the
    /// child goes on to use.
    pub fn close_all_but(self, keep: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut kept = Vec::from_iter(keep.iter().map(|fd| fd.as_raw_fd().cast_unsigned()));
        self.close_all_but_numbers(&mut kept)
    }

    /// Does not allocate.
    pub(crate) fn close_all_but_numbers(self, kept: &mut [u32]) -> io::Result<()> {
        kept.sort_unstable();
        let mut first = 3;
        for next_kept in kept.iter().copied().chain([u32::MAX]) {
            if first < next_kept {
                // SAFETY: the owners of these descriptors are in the parent's frames, which this
                // copy never returns to, so none is used or closed again.
                checked(unsafe { libc::syscall(libc::SYS_close_range, first, next_kept - 1, 0) })?;
            }
            first = first.max(next_kept.saturating_add(1));
        }
        Ok(())
    }
}

/// Runs `entry` in a new process that shares this one's memory, and waits until it execs or exits.
///
/// # Safety
/// `entry` must be sound to call with `argument`, use little stack, and neither allocate nor unwind.
pub(crate) unsafe fn vfork(
    entry: extern "C" fn(*mut c_void) -> c_int,
    namespaces: c_int,
    argument: *mut c_void,
) -> io::Result<i64> {
    let mut stack = [MaybeUninit::<u128>::uninit(); 1024];
    let top = stack.as_mut_ptr_range().end;
    let flags = namespaces | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack is 16-byte aligned, and CLONE_VFORK holds this thread, and so `stack`
    // and `argument`, still for as long as the child can use them.
    checked(unsafe { libc::clone(entry, top.cast(), flags, argument) }).map(i64::from)
}

/// A user namespace with no process in it, whose maps `write_maps` has set.
pub fn user_namespace(write_maps: impl FnOnce(Pid) -> io::Result<()>) -> io::Result<OwnedFd> {
    extern "C" fn exit_at_once(_: *mut c_void) -> c_int {
        0
    }
    // SAFETY: the entry does nothing. Until it is reaped, the dead child keeps its namespace.
    let child =
        Child::new(unsafe { vfork(exit_at_once, libc::CLONE_NEWUSER, std::ptr::null_mut()) }?)?;
    write_maps(child.pid)?;
    files::open(CWD, format!("/proc/{}/ns/user", child.pid), OFlags::RDONLY)
}

/// Installs `filter` in a process made for the purpose, and returns the error that `probe` gets there.
pub fn try_filter(filter: &[Instruction], probe: Probe) -> io::Result<Option<i32>> {
    type Trial<'a> = (&'a [Instruction], Probe, io::Result<Option<i32>>);
    extern "C" fn entry(trial: *mut c_void) -> c_int {
        // SAFETY: this is `try_filter`'s `Trial`, which its suspended owner is not touching.
        let (filter, probe, answer) = unsafe { &mut *trial.cast::<Trial<'_>>() };
        *answer = seccomp::install(filter).map(|()| seccomp::probe(*probe));
        // The filter may refuse the `exit` that returning would call.
        // SAFETY: ends this process, which shares no thread group, and runs no code.
        unsafe { libc::_exit(0) }
    }
    let mut trial: Trial<'_> = (filter, probe, Ok(None));
    // SAFETY: `entry` expects a `Trial`. It only makes system calls, and an OS error is stored
    // without allocating.
    Child::new(unsafe { vfork(entry, 0, (&raw mut trial).cast()) }?)?.reap()?;
    trial.2
}

/// Ends the process when its holder returns or unwinds.
pub struct ExitOnDrop;

impl Drop for ExitOnDrop {
    fn drop(&mut self) {
        // SAFETY: ends the process at once, which runs no code.
        unsafe { libc::_exit(125) }
    }
}

/// Spares each new thread the mapping of a heap of its own.
pub fn share_one_heap() {
    // SAFETY: sets one of the allocator's numbers, which it may be given at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives this thread other ids for files alone. It has no effect where they are not this process's to take.
pub fn set_file_ids(uid: u32, gid: u32) {
    // SAFETY: each call takes one number, and no pointer.
    unsafe {
        libc::syscall(libc::SYS_setfsgid, gid);
        libc::syscall(libc::SYS_setfsuid, uid);
    }
}

/// Moves this process to new namespaces.
pub fn unshare(namespaces: c_int) -> io::Result<()> {
    // SAFETY: only CLONE_FILES could take descriptors from under their owners, and it is masked.
    checked(unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) }).map(drop)
}

/// The descriptors that a program started now would inherit.
pub fn inheritable_descriptors() -> io::Result<Vec<i32>> {
    let mut open = files::numbered_entries(files::open(CWD, "/proc/self/fd", OFlags::RDONLY)?)?;
    // SAFETY: F_GETFD only reads a flag, and fails on a number that has been closed since.
    open.retain(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } == 0);
    Ok(open)
}

/// Closes what this program inherited beside its standard streams. Call it before `main`.
pub fn close_inherited() -> io::Result<()> {
    for number in inheritable_descriptors()?.into_iter().filter(|it| *it > 2) {
        // SAFETY: every descriptor that this program has opened closes on exec, so nothing owns this one.
        unsafe { libc::close(number) };
    }
    Ok(())
}
