//! Receiving signals through a descriptor.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::Signal;

use crate::checked;

fn set_of(signals: &[Signal]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the whole set before it is added to or read.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}

fn change_mask(how: libc::c_int, signals: &[Signal]) {
    let set = set_of(signals);
    // SAFETY: reads the set on this frame; no old mask is asked for. It fails only on a bad `how`.
    unsafe { libc::pthread_sigmask(how, &raw const set, std::ptr::null_mut()) };
}

pub fn block(signals: &[Signal]) {
    change_mask(libc::SIG_BLOCK, signals);
}

pub fn unblock(signals: &[Signal]) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

/// A thread that `act` starts is given no signal.
pub fn with_all_blocked<T>(act: impl FnOnce() -> T) -> T {
    let (old, done) = (block_all(), act());
    // SAFETY: reads the set on this frame; no old mask is asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const old, std::ptr::null_mut()) };
    done
}

/// Stops this process, which has SIGTSTP blocked, until it is continued.
pub fn suspend() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::TSTP);
    unblock(&[Signal::TSTP]);
    block(&[Signal::TSTP]);
}

/// Returns the old mask.
pub(crate) fn block_all() -> libc::sigset_t {
    let (mut all, mut old) = (set_of(&[]), set_of(&[]));
    // SAFETY: both sets are initialised, and on this frame.
    unsafe {
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut old);
    }
    old
}

pub(crate) fn unblock_all() {
    change_mask(libc::SIG_SETMASK, &[]);
}

pub fn restore_default(signal: Signal) {
    // SAFETY: the default action runs none of this process's code, so no handler can be unsound.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// For SIGCHLD, this has the kernel reap every child.
pub fn ignore(signal: Signal) {
    // SAFETY: ignoring a signal runs none of this process's code, so no handler can be unsound.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
}

/// Whether the parent left `signal` ignored, as `nohup` does.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, `sigaction` only fills in the old one, and all zeroes is a
    // valid `sigaction` should it fail.
    let action = unsafe {
        libc::sigaction(signal.as_raw(), std::ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}

/// Blocked signals, waiting to be read.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn take(signals: &[Signal]) -> io::Result<Self> {
        block(signals);
        let set = set_of(signals);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: reads the set on this frame. Passing -1 makes a new descriptor, which nothing
        // else owns.
        Ok(Self(unsafe {
            OwnedFd::from_raw_fd(checked(libc::signalfd(-1, &raw const set, flags))?)
        }))
    }

    pub fn next(&self) -> Option<Signal> {
        self.next_with_origin().map(|(signal, _)| signal)
    }

    /// Also says whether the kernel sent it, as it does for a terminal's keys.
    pub fn next_with_origin(&self) -> Option<(Signal, bool)> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        let field = |at: usize| Some(i32::from_ne_bytes(*record.get(at..)?.first_chunk()?));
        let code = field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_code))?;
        Some((Signal::from_named_raw(field(0)?)?, code == libc::SI_KERNEL))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
