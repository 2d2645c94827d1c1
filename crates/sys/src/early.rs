//! Namespaces that are made while the caller is busy with other things.
//!
//! A helper process makes them, and later forks into them for the caller. It shares the caller's memory
//! and descriptors, so that fork is as the caller's own would have been at that moment.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicPtr, Ordering};

use rustix::event::EventfdFlags;
use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use rustix::thread::UnshareFlags;

use crate::process::{self, Child, Forked};
use crate::{checked, net, processors, signal};

/// The fork goes on using it.
const STACK_BYTES: usize = 8 << 20;
const GUARD_BYTES: usize = 64 << 10;

/// How entering new namespaces went.
#[derive(Debug, Clone, Copy)]
pub struct Entered {
    pub network: Result<(), Errno>,
    pub loopback: Result<(), Errno>,
    /// Those for mounts, IPC and the host name.
    pub others: Result<(), Errno>,
}

impl Entered {
    /// Moves this thread. It touches neither `errno` nor the allocator.
    pub fn new_namespaces() -> Self {
        // SAFETY: these namespaces take no descriptor or memory from anyone.
        let [others, network] = [
            UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS,
            UnshareFlags::NEWNET,
        ]
        .map(|kinds| unsafe { rustix::thread::unshare_unsafe(kinds) });
        let (family, kind) = (AddressFamily::INET, SocketType::DGRAM);
        let socket = || rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None);
        Self {
            network,
            loopback: network.and_then(|()| net::raise_loopback(socket()?.as_fd())),
            others,
        }
    }
}

type Task<'a> = &'a mut dyn FnMut(Entered);

struct Shared {
    parent: Pid,
    /// Written once `task` is set.
    wake: OwnedFd,
    /// A `*mut Task`.
    task: AtomicPtr<c_void>,
}

struct Stack(*mut c_void);

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and `Early` drops it after the helper has been reaped.
        let _ = unsafe { rustix::mm::munmap(self.0, STACK_BYTES) };
    }
}

/// Dropping it kills the helper before it frees what that uses, in the order of the fields.
pub struct Early {
    helper: Child,
    shared: Box<Shared>,
    _stack: Stack,
}

/// Until it is woken, this runs beside the caller with the same thread-local storage. So it makes only
/// rustix's direct system calls, which touch neither `errno` nor the allocator.
extern "C" fn helper(shared: *mut c_void) -> c_int {
    // SAFETY: this is `Early`'s `Shared`, which outlives the helper and is only read through `&`.
    let shared = unsafe { &*shared.cast::<Shared>() };
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let entered = Entered::new_namespaces();
    if rustix::process::getppid() == Some(shared.parent)
        && rustix::io::read(&shared.wake, &mut [0; 8]).is_ok()
    {
        let task = shared.task.load(Ordering::Acquire).cast::<Task<'_>>();
        // SAFETY: `fork` stored it before waking this process, and does nothing until this one has exited.
        if let Some(task) = unsafe { task.as_mut() } {
            task(entered);
        }
    }
    0
}

impl Early {
    pub fn start() -> io::Result<Self> {
        let wake = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
        let shared = Box::new(Shared {
            parent: rustix::process::getpid(),
            wake,
            task: AtomicPtr::default(),
        });
        let (access, kind) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE | MapFlags::STACK | MapFlags::NORESERVE,
        );
        // SAFETY: with no address this makes a new mapping, whose lowest part is then closed.
        let stack = unsafe {
            let stack = Stack(rustix::mm::mmap_anonymous(
                std::ptr::null_mut(),
                STACK_BYTES,
                access,
                kind,
            )?);
            rustix::mm::mprotect(stack.0, GUARD_BYTES, MprotectFlags::empty())?;
            stack
        };
        let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
        let (top, argument) = (
            stack.0.wrapping_byte_add(STACK_BYTES),
            (&raw const *shared).cast_mut().cast(),
        );
        let pid = signal::with_all_blocked(|| {
            // SAFETY: the stack is page-aligned and the helper's alone, and `helper` expects a `Shared`.
            checked(unsafe { libc::clone(helper, top, flags, argument) })
        })?;
        let helper = Child::new(pid.into())?;
        processors::move_away(helper.pid());
        Ok(Self {
            helper,
            shared,
            _stack: stack,
        })
    }

    /// A process in the new user namespace, through which to write its maps.
    pub fn pid(&self) -> Pid {
        self.helper.pid()
    }

    /// As [`process::fork`], into these namespaces and new `others`. The child has every signal blocked.
    pub fn fork(
        self,
        others: c_int,
        cgroup: Option<BorrowedFd<'_>>,
        body: impl FnOnce(Forked, Entered) -> c_int,
    ) -> io::Result<Child> {
        process::confirm_one_thread()?;
        let (mut body, mut forked) = (Some(body), None);
        let mut task = |entered| {
            let body = body.take();
            let body = move |forked| body.map_or(125, |body| body(forked, entered));
            // SAFETY: the memory's only other user has one thread, which is waiting below, outside any lock.
            let child =
                unsafe { process::fork_unchecked(others | libc::CLONE_PARENT, cgroup, body) };
            // The caller's processor is idle, and this one is busy until the helper has exited.
            forked = Some(child.inspect(|child| processors::move_away(child.pid())));
        };
        let mut task: Task<'_> = &mut task;
        self.shared
            .task
            .store((&raw mut task).cast(), Ordering::Release);
        // From the write until the helper is gone, this must only make direct system calls.
        let wait = || {
            rustix::process::waitid(
                WaitId::Pid(self.helper.pid()),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            )
        };
        rustix::io::write(&self.shared.wake, &1u64.to_ne_bytes())?;
        let waited = rustix::io::retry_on_intr(wait);
        drop(self);
        waited?;
        forked.unwrap_or_else(|| Err(io::Error::other("the helper died")))
    }
}
