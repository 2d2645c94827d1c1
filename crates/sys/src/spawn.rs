//! Starting a program, by itself or under a subreaper of its own.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use crate::process::{Child, Used, fork_among_threads, vfork};
use crate::seccomp::{self, Instruction};
use crate::{checked, signal};

/// A shell takes an executable file of no known format for its own script.
const SHELL: &CStr = c"/bin/sh";

pub struct Program<'a> {
    pub path: &'a CStr,
    pub arguments: &'a [CString],
    pub environment: &'a [CString],
    pub directory: &'a CStr,
    pub umask: Mode,
    /// A lower limit on them than the caller's, soft and hard.
    pub descriptors: Option<u64>,
    /// None may be 1 or 2, and 0 must be harmless as any of the three.
    pub streams: [BorrowedFd<'a>; 3],
    pub has_own_group: bool,
    /// It becomes the foreground job there.
    pub terminal: Option<BorrowedFd<'a>>,
    /// A Landlock ruleset to add.
    pub layer: Option<BorrowedFd<'a>>,
    pub filter: Option<&'a [Instruction]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Directory(Errno),
    Execution(Errno),
}

fn failure(error: io::Error) -> Failure {
    Failure::Execution(Errno::from_io_error(&error).unwrap_or(Errno::INVAL))
}

/// All that needs memory is done in making this, so the rest can run in a fork.
struct Launch<'a> {
    program: &'a Program<'a>,
    arguments: Vec<*const c_char>,
    for_shell: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    failure: Option<Failure>,
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    (strings.map(CStr::as_ptr).chain([std::ptr::null()])).collect()
}

impl<'a> Launch<'a> {
    fn of(program: &'a Program<'a>) -> Self {
        let arguments = program.arguments.iter().map(CString::as_c_str);
        Self {
            program,
            for_shell: pointers(
                [c"sh", program.path]
                    .into_iter()
                    .chain(arguments.clone().skip(1)),
            ),
            arguments: pointers(arguments),
            environment: pointers(program.environment.iter().map(CString::as_c_str)),
            failure: None,
        }
    }

    fn exec(&self) -> io::Result<c_int> {
        let program = self.program;
        if program.has_own_group || program.terminal.is_some() {
            rustix::process::setpgid(None, None)?;
        }
        if let Some(terminal) = program.terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        let [input, output, error] = program.streams;
        rustix::stdio::dup2_stderr(error)?;
        rustix::stdio::dup2_stdout(output)?;
        rustix::stdio::dup2_stdin(input)?;
        rustix::process::umask(program.umask);
        if let most @ Some(_) = program.descriptors {
            let (current, maximum) = (most, most);
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
        }
        signal::restore_default(Signal::PIPE);
        signal::unblock_all();
        program.layer.map_or(Ok(()), seccomp::add_landlock_layer)?;
        program.filter.map_or(Ok(()), seccomp::install)?;
        let execute = |path: &CStr, arguments: &[*const c_char]| {
            // SAFETY: both arrays end with null, and `program` borrows their strings for longer.
            checked(unsafe {
                libc::execve(path.as_ptr(), arguments.as_ptr(), self.environment.as_ptr())
            })
        };
        match execute(program.path, &self.arguments) {
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                execute(SHELL, &self.for_shell)
            }
            failed => failed,
        }
    }

    fn start(&mut self) -> Result<Pid, Failure> {
        extern "C" fn entry(launch: *mut c_void) -> c_int {
            // SAFETY: this is `start`'s `Launch`, which its suspended owner is not touching.
            let launch = unsafe { &mut *launch.cast::<Launch<'_>>() };
            let entered = rustix::process::chdir(launch.program.directory);
            let executed = entered.map_err(Failure::Directory);
            launch.failure = executed.and_then(|()| launch.exec().map_err(failure)).err();
            127
        }
        // SAFETY: `entry` expects a `Launch`. It only makes system calls, and an OS error is stored
        // without allocating.
        let started = unsafe { vfork(entry, 0, std::ptr::from_mut(self).cast()) };
        let child = started.and_then(Child::new).map_err(failure)?;
        self.failure.map_or_else(|| Ok(child.release()), Err)
    }
}

pub fn spawn(program: &Program<'_>) -> Result<Pid, Failure> {
    Launch::of(program).start()
}

/// What a subreaper says when its program has ended.
pub struct Report {
    pub subreaper: i32,
    /// As `wait` gives it.
    pub status: Result<i32, Failure>,
    pub used: Used,
}

impl Report {
    fn write(&self, pipe: BorrowedFd<'_>) {
        let (kind, number) = match self.status {
            Ok(status) => (0, status),
            Err(Failure::Directory(errno)) => (1, errno.raw_os_error()),
            Err(Failure::Execution(errno)) => (2, errno.raw_os_error()),
        };
        let [subreaper, number] = [self.subreaper, number].map(|it| it.cast_unsigned().into());
        let Used {
            cpu,
            largest_resident_bytes,
        } = self.used;
        let words = [
            subreaper,
            kind,
            number,
            cpu.as_micros() as u64,
            largest_resident_bytes,
        ];
        let _ = rustix::io::write(pipe, words.map(u64::to_ne_bytes).as_flattened());
    }

    /// `None` if a non-blocking pipe is empty. A pipe never splits so short a write.
    pub fn read(pipe: BorrowedFd<'_>) -> Option<Self> {
        let mut words = [[0; 8]; 5];
        rustix::io::read(pipe, words.as_flattened_mut()).ok()?;
        let [subreaper, kind, number, micros, largest_resident_bytes] =
            words.map(u64::from_ne_bytes);
        let errno = || Errno::from_raw_os_error(number as i32);
        Some(Self {
            subreaper: subreaper as i32,
            status: match kind {
                0 => Ok(number as i32),
                1 => Err(Failure::Directory(errno())),
                _ => Err(Failure::Execution(errno())),
            },
            used: Used {
                cpu: Duration::from_micros(micros),
                largest_resident_bytes,
            },
        })
    }
}

/// Returns the subreaper, a child that starts the program and adopts its orphans. So all that descends
/// from the program stays beneath it. It writes a [`Report`] to `reports`, and exits with the last of them.
pub fn spawn_under_subreaper(
    program: &Program<'_>,
    reports: BorrowedFd<'_>,
) -> Result<Pid, Failure> {
    let mut launch = Launch::of(program);
    let body = |forked: crate::process::Forked| {
        signal::block_all();
        let this = rustix::process::getpid();
        // A signal for its group must not reach its parent.
        let _ = match program.terminal {
            Some(terminal) => {
                rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(terminal))
            }
            None => rustix::process::setpgid(None, None),
        };
        let adopts = rustix::process::set_child_subreaper(Some(this)).map_err(Failure::Execution);
        let started = adopts.and_then(|()| launch.start());
        let _ = forked.close_all_but_numbers(&mut [reports.as_raw_fd().cast_unsigned()]);
        let report = |status| {
            let (subreaper, used) = (this.as_raw_pid(), Used::by_children());
            Report {
                subreaper,
                status,
                used,
            }
            .write(reports);
        };
        started.err().into_iter().map(Err).for_each(report);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::UNTRACED) {
            if status.stopped() && program.terminal.is_none() {
                // No shell is there to bring it back.
                if started == Ok(pid) && status.stopping_signal() == Some(libc::SIGTSTP) {
                    let _ = rustix::process::kill_process_group(pid, Signal::CONT);
                }
            } else if started == Ok(pid) {
                report(Ok(status.as_raw()));
            }
        }
    };
    // SAFETY: the body only makes system calls, on memory that was prepared before.
    let subreaper = unsafe { fork_among_threads(body) };
    subreaper.map(Child::release).map_err(failure)
}
