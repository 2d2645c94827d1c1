//! Seccomp user notification, and reading the arguments of a call that waits on it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};

use crate::checked;
use crate::seccomp::Instruction;

/// `_IOW('!', 4, u64)`, and the flag that switches to the other side without a trip through idle.
const SET_FLAGS: u32 = 0x4008_2104;
const SYNC_WAKE_UP: u64 = 1;

/// A system call that waits for an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    id: u64,
    pub thread: i32,
    pub number: u32,
    pub arguments: [u64; 6],
}

pub enum Answer {
    Done,
    Number(i32),
    Failed(Errno),
    /// Lets the kernel make the call, with whatever its pointers lead to by then.
    Continue,
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
}

pub struct Listener {
    descriptor: OwnedFd,
    /// From Linux 6.6: a call and its answer each wake the other side on the same processor.
    pub switches_directly: bool,
    /// From Linux 5.19: once its call has been received, only a fatal signal ends a caller's wait.
    pub holds_callers: bool,
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Of one that was made with [`Listener::FLAGS`].
impl From<OwnedFd> for Listener {
    fn from(descriptor: OwnedFd) -> Self {
        let (number, request) = (descriptor.as_raw_fd(), SET_FLAGS as libc::Ioctl);
        // SAFETY: this request takes its flags by value. Kernels before 6.6 refuse it, and are only slower.
        let set = unsafe { libc::ioctl(number, request, SYNC_WAKE_UP) };
        Self {
            descriptor,
            switches_directly: set == 0,
            holds_callers: true,
        }
    }
}

impl Listener {
    /// The flags that make one, from Linux 5.19.
    pub const FLAGS: libc::c_ulong =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

    /// Filters this thread and its future children.
    pub fn install(program: &[Instruction]) -> io::Result<Self> {
        // Before Linux 5.19, a signal can make a caller repeat a call that has been carried out.
        let installed = crate::seccomp::install_with(program, Self::FLAGS);
        let holds_callers = installed.is_ok();
        let descriptor = match installed {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                crate::seccomp::install_with(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
            }
            installed => installed,
        }?;
        // SAFETY: with NEW_LISTENER the call returns a new descriptor, which nothing else owns.
        let descriptor = unsafe { OwnedFd::from_raw_fd(descriptor) };
        Ok(Self {
            holds_callers,
            ..descriptor.into()
        })
    }

    /// Whether any process still has the filter.
    pub fn has_callers(&self) -> bool {
        let mut polled = [PollFd::new(self, PollFlags::empty())];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        let [polled] = polled;
        !polled.revents().contains(PollFlags::HUP)
    }

    /// Waits for a call. `None` if its caller was killed or interrupted first.
    pub fn receive(&self) -> io::Result<Option<Call>> {
        let mut notice = MaybeUninit::<libc::seccomp_notif>::zeroed();
        // SAFETY: the request's number holds the size of `seccomp_notif`, so the kernel writes no
        // more than that. All zeroes is a valid one.
        let received = unsafe {
            checked(libc::ioctl(
                self.descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                notice.as_mut_ptr(),
            ))
            .map(|_| notice.assume_init())
        };
        match received {
            Ok(notice) => Ok(Some(Call {
                id: notice.id,
                thread: notice.pid.cast_signed(),
                number: notice.data.nr.cast_unsigned(),
                arguments: notice.data.args,
            })),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: the kernel reads the one `u64` that is lent to it.
        unsafe {
            libc::ioctl(
                self.descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const call.id,
            ) == 0
        }
    }

    /// This fails only if the caller no longer waits, and then nobody needs to know.
    pub fn answer(&self, call: &Call, answer: Answer) {
        let (val, error, flags) = match answer {
            Answer::Done => (0, 0, 0),
            Answer::Number(number) => (number.into(), 0, 0),
            Answer::Failed(errno) => (0, -errno.raw_os_error(), 0),
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Descriptor {
                file,
                close_on_exec,
            } => match self.add_with(
                call,
                file.as_fd(),
                libc::SECCOMP_ADDFD_FLAG_SEND,
                0,
                close_on_exec,
            ) {
                Ok(_) => return,
                Err(errno) => (0, -errno.raw_os_error(), 0),
            },
        };
        let response = libc::seccomp_notif_resp {
            id: call.id,
            val,
            error,
            flags,
        };
        // SAFETY: the kernel only reads the `seccomp_notif_resp` that is lent to it.
        unsafe {
            libc::ioctl(
                self.descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw const response,
            )
        };
    }

    /// Gives the caller a descriptor, without answering yet. Returns its number.
    pub fn add(
        &self,
        call: &Call,
        file: BorrowedFd<'_>,
        number: Option<i32>,
        close_on_exec: bool,
    ) -> Result<i32> {
        let flags = number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
        self.add_with(call, file, flags, number.unwrap_or(0), close_on_exec)
    }

    fn add_with(
        &self,
        call: &Call,
        file: BorrowedFd<'_>,
        flags: libc::c_ulong,
        number: i32,
        close_on_exec: bool,
    ) -> Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: flags as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: number.cast_unsigned(),
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: the kernel only reads the `seccomp_notif_addfd` that is lent to it. The new
        // descriptor is in the caller's table, and init's own probes ask for a number that is free.
        checked(unsafe {
            libc::ioctl(
                self.descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        })
        .map_err(errno)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

fn span(start: *mut libc::c_void, length: usize) -> libc::iovec {
    libc::iovec {
        iov_base: start,
        iov_len: length,
    }
}

fn whole(copied: isize, wanted: usize) -> Result<()> {
    match usize::try_from(copied) {
        Ok(copied) if copied == wanted => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(_) => Err(errno(io::Error::last_os_error())),
    }
}

/// Fills `bytes` from another process's memory.
pub fn read_memory(thread: i32, address: u64, bytes: &mut [u8]) -> Result<()> {
    let local = span(bytes.as_mut_ptr().cast(), bytes.len());
    let remote = span(
        std::ptr::without_provenance_mut(address as usize),
        bytes.len(),
    );
    // SAFETY: the kernel writes only within `bytes`, which is borrowed mutably. The remote address
    // is looked up in the other process, and a bad one is an error.
    whole(
        unsafe { libc::process_vm_readv(thread, &raw const local, 1, &raw const remote, 1, 0) },
        bytes.len(),
    )
}

/// Writes the result of a call to where its waiting caller asked for it.
pub fn write_memory(thread: i32, address: u64, bytes: &[u8]) -> Result<()> {
    let local = span(bytes.as_ptr().cast_mut().cast(), bytes.len());
    let remote = span(
        std::ptr::without_provenance_mut(address as usize),
        bytes.len(),
    );
    // SAFETY: the kernel only reads `bytes`. Should the caller be a thread of this process, it lent
    // that memory to the kernel for just this write.
    whole(
        unsafe { libc::process_vm_writev(thread, &raw const local, 1, &raw const remote, 1, 0) },
        bytes.len(),
    )
}

/// Binds to an address of any family, exactly as its caller wrote it.
pub fn bind_raw(socket: impl AsFd, address: &[u8]) -> Result<()> {
    let length = u32::try_from(address.len()).map_err(|_| Errno::INVAL)?;
    // SAFETY: the kernel copies `length` bytes, at any alignment, and checks them itself.
    checked(unsafe { libc::bind(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), length) })
        .map(drop)
        .map_err(errno)
}
