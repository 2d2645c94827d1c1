//! What every relay is made of.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use fumehood_sys::files;
use rustix::event::PollFlags;
use rustix::fs::Uid;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;

use crate::identity::Ids;

/// A descriptor that waits even if its other users have made it non-blocking.
pub struct Blocking<Fd>(pub Fd);

impl<Fd: AsFd> Blocking<Fd> {
    fn when(
        &self,
        ready: PollFlags,
        mut call: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call() {
                Err(Errno::AGAIN) => drop(files::wait_for(&self.0, ready)?),
                done => return Ok(done?),
            }
        }
    }
}

impl<Fd: AsFd> Read for Blocking<Fd> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.when(PollFlags::IN, || rustix::io::read(&self.0, &mut *bytes))
    }
}

impl<Fd: AsFd> Write for Blocking<Fd> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when(PollFlags::OUT, || rustix::io::write(&self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets the command open /dev/stdout and its kin.
pub fn give_pipe(pipe: impl AsFd, command: Ids) -> io::Result<()> {
    if rustix::fs::fchown(&pipe, Some(Uid::from_raw(command.uid)), None).is_err() {
        // An ordinary user cannot give it to a subordinate uid. Only its holders can name it.
        rustix::fs::fchmod(&pipe, 0o666.into())?;
    }
    Ok(())
}

pub fn pipe_for(command: Ids) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    give_pipe(&reader, command).map(|()| (reader, writer))
}

/// A relay that fails drops its end of the pipe, which is how the command learns of it.
pub fn spawn_relay(relay: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new()
        .stack_size(128 << 10)
        .spawn(relay)
        .map(drop)
}
