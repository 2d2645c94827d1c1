//! The thread that a call came from: its memory, its descriptors and its umask.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::memory::Memory;
use crate::redirects::Redirects;
use fumehood_sys::files;
use fumehood_sys::notify::{Call, Listener};

const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
/// Divides every page size, so that no read crosses into a page that a string does not reach.
const CHUNK_BYTES: u64 = 512;

pub fn handle(folder: impl AsFd, path: impl rustix::path::Arg, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::openat(
        folder,
        path,
        flags | OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

pub struct Procfs {
    root: OwnedFd,
    own_descriptors: OwnedFd,
    pub redirects: Redirects,
    memory: Memory,
}

impl Procfs {
    pub fn open(redirects: Redirects, memory: Memory) -> io::Result<Self> {
        Ok(Self {
            redirects,
            memory,
            root: handle(CWD, "/proc", OFlags::empty())?,
            own_descriptors: handle(CWD, "/proc/self/fd", OFlags::empty())?,
        })
    }

    /// A folder and a name that lead to the very file that a descriptor has open.
    pub fn name_of(&self, file: &impl AsFd) -> (BorrowedFd<'_>, String) {
        (
            self.own_descriptors.as_fd(),
            file.as_fd().as_raw_fd().to_string(),
        )
    }

    pub fn path_of(&self, file: impl AsFd) -> Result<PathBuf> {
        let (folder, name) = self.name_of(&file);
        Ok(
            OsString::from_vec(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes())
                .into(),
        )
    }

    pub fn has_thread(&self, thread: i32) -> bool {
        rustix::fs::accessat(
            &self.root,
            thread.to_string(),
            Access::EXISTS,
            AtFlags::empty(),
        )
        .is_ok()
    }

    /// Refuses init's entries. The kernel would open them to the guard, which is part of init.
    pub fn refuse_own(&self, real: &Path) -> Result<()> {
        let process = real
            .strip_prefix("/proc")
            .ok()
            .and_then(|rest| rest.iter().next());
        let is_thread = |name| {
            rustix::fs::accessat(
                &self.root,
                Path::new("self/task").join(name),
                Access::EXISTS,
                AtFlags::empty(),
            )
        };
        match process.map(is_thread) {
            None | Some(Err(Errno::NOENT)) => Ok(()),
            Some(_) => Err(Errno::ACCESS),
        }
    }
}

/// A thread's id can pass to another as soon as the thread is killed. So whatever is got through the id
/// counts only if the call still waits afterwards.
pub struct Caller<'a> {
    pub proc: &'a Procfs,
    pub listener: &'a Listener,
    pub call: &'a Call,
    pub thread: i32,
}

impl<'a> Caller<'a> {
    pub fn new(proc: &'a Procfs, listener: &'a Listener, call: &'a Call) -> Self {
        Self {
            proc,
            listener,
            call,
            thread: call.thread,
        }
    }

    pub fn if_still_waiting<T>(&self, got: T) -> Result<T> {
        (self.listener.is_waiting(self.call).then_some(got)).ok_or(Errno::SRCH)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.if_still_waiting(())?;
        self.proc.memory.write(self.thread, address, bytes)
    }

    pub fn descriptors(&self) -> Vec<i32> {
        let folder = files::open(
            &self.proc.root,
            format!("{}/fd", self.thread),
            OFlags::RDONLY,
        );
        let numbers = folder.and_then(files::numbered_entries).unwrap_or_default();
        self.if_still_waiting(numbers).unwrap_or_default()
    }

    pub fn fact_about(&self, descriptor: i32, key: &str) -> Option<u64> {
        files::number_after(&self.read(&format!("fdinfo/{descriptor}")).ok()?, key)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.proc.memory.read(self.thread, address, &mut bytes)?;
        self.if_still_waiting(bytes)
    }

    /// A terminated string, without its end.
    pub fn string(&self, mut address: u64) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() < MAX_PATH_BYTES {
            let length = CHUNK_BYTES - address % CHUNK_BYTES;
            let chunk = self.bytes(address, length as usize)?;
            string.extend(chunk.iter().take_while(|byte| **byte != 0));
            if chunk.contains(&0) && string.len() < MAX_PATH_BYTES {
                return Ok(string);
            }
            address = address.wrapping_add(length);
        }
        Err(Errno::NAMETOOLONG)
    }

    /// What one of its descriptors, or `AT_FDCWD`, leads to.
    pub fn file(&self, descriptor: i32) -> Result<OwnedFd> {
        let thread = self.thread;
        let name = if descriptor == libc::AT_FDCWD {
            format!("{thread}/cwd")
        } else {
            format!("{thread}/fd/{descriptor}")
        };
        match handle(&self.proc.root, name, OFlags::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            file => self.if_still_waiting(file?),
        }
    }

    /// A copy of one of its descriptors. A socket cannot be opened through /proc.
    pub fn copy_of(&self, descriptor: i32) -> Result<OwnedFd> {
        let process = files::number_after(&self.read("status")?, "Tgid:")
            .and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        let process =
            rustix::process::pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.if_still_waiting(rustix::process::pidfd_getfd(
            process,
            descriptor,
            PidfdGetfdFlags::empty(),
        )?)
    }

    fn read(&self, file: &str) -> Result<String> {
        let text = files::read(&self.proc.root, format!("{}/{file}", self.thread));
        self.if_still_waiting(text.map_err(|_| Errno::SRCH)?)
    }

    pub fn is_traced(&self) -> bool {
        files::number_after(&self.read("status").unwrap_or_default(), "TracerPid:") != Some(0)
    }

    /// Whether a signal waits that it has not blocked.
    pub fn has_a_signal(&self) -> bool {
        let status = self.read("status").unwrap_or_default();
        let set =
            |key| files::word_after(&status, key).and_then(|it| u64::from_str_radix(it, 16).ok());
        let [own, shared, blocked] =
            ["SigPnd:", "ShdPnd:", "SigBlk:"].map(|key| set(key).unwrap_or(0));
        // One for the whole process is as a rule its first thread's to take.
        let is_first =
            files::number_after(&status, "Tgid:") == Some(self.thread.unsigned_abs().into());
        (own | if is_first { shared } else { 0 }) & !blocked != 0
    }

    /// The path of its controlling terminal, which inside can only be a pty.
    pub fn terminal(&self) -> Result<String> {
        let device = files::stat_field(&self.read("stat")?, 7).filter(|device| *device != 0);
        Ok(format!(
            "/dev/pts/{}",
            rustix::fs::minor(device.ok_or(Errno::NXIO)?)
        ))
    }
}

/// Reading a umask costs more than an open, so the guard keeps that of the last thread.
#[derive(Default)]
pub struct Umask(Option<(i32, Instant)>);

impl Umask {
    /// Far too short for a thread's id to be used again.
    const LIFETIME: Duration = Duration::from_millis(10);

    pub fn adopt(&mut self, caller: &Caller<'_>) -> Result<()> {
        if self.0.is_none_or(|(thread, since)| {
            thread != caller.thread || since.elapsed() > Self::LIFETIME
        }) {
            let status = caller.read("status")?;
            let mask = files::word_after(&status, "Umask:")
                .and_then(|mask| u32::from_str_radix(mask, 8).ok());
            rustix::process::umask(mask.ok_or(Errno::SRCH)?.into());
            self.0 = Some((caller.thread, Instant::now()));
        }
        Ok(())
    }

    pub fn forget(&mut self) {
        self.0 = None;
    }
}
