//! The memory of a thread that waits for the guard.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::io::{Errno, Result};

use fumehood_sys::notify;

#[derive(Default)]
pub struct Memory {
    /// Init's own, where the calls for reading memory are refused, as by Docker before version 23.
    own_file: Option<File>,
}

fn open(thread: impl std::fmt::Display) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .open(format!("/proc/{thread}/mem"))
}

impl Memory {
    /// Call it while init is dumpable, as only then can it open its own.
    pub fn choose() -> io::Result<Self> {
        let (this, sample) = (rustix::process::getpid().as_raw_pid(), [1u8]);
        let read = notify::read_memory(this, sample.as_ptr().addr() as u64, &mut [0]);
        Ok(Self {
            own_file: read.is_err().then(|| open("self")).transpose()?,
        })
    }

    pub fn needs_files(&self) -> bool {
        self.own_file.is_some()
    }

    pub fn read(&self, thread: i32, address: u64, bytes: &mut [u8]) -> Result<()> {
        match &self.own_file {
            None => notify::read_memory(thread, address, bytes),
            Some(own) => through_file(own, thread, |file| file.read_exact_at(bytes, address)),
        }
    }

    pub fn write(&self, thread: i32, address: u64, bytes: &[u8]) -> Result<()> {
        match &self.own_file {
            None => notify::write_memory(thread, address, bytes),
            Some(own) => through_file(own, thread, |file| file.write_all_at(bytes, address)),
        }
    }
}

fn through_file(own: &File, thread: i32, act: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    match open(thread) {
        Ok(file) => act(&file),
        Err(_)
            if std::fs::exists(format!("/proc/self/task/{thread}")).is_ok_and(|is_own| is_own) =>
        {
            act(own)
        }
        Err(_) => return Err(Errno::PERM),
    }
    .map_err(|_| Errno::FAULT)
}
