//! Runs a service's job in a sandbox that was made for it, and collects all that it gives.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_jail::Fetched;
use fumehood_jail::exec::Exec;
use fumehood_jail::streams::{Source, Streams};
use fumehood_policy::{Receipt, Size};
use fumehood_sys::channel::Fd;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};

use crate::handle::Sandbox;

const CHUNK_BYTES: usize = 64 << 10;

pub struct Finished {
    pub receipt: Receipt,
    /// The sandbox failed beneath the job.
    pub is_lost: bool,
    pub files: BTreeMap<String, Vec<u8>>,
    /// What was asked for and found, but not brought back, with the reason.
    pub skipped: BTreeMap<String, String>,
}

/// Kills the job if `cancel` becomes readable. `on_output` is told whether the bytes are from standard error.
pub fn run(
    sandbox: &Sandbox,
    exec: Exec,
    input: &[u8],
    most_fetched_bytes: u64,
    cancel: BorrowedFd<'_>,
    mut on_output: impl FnMut(bool, &[u8]),
) -> io::Result<Finished> {
    let [(stdout, output), (stderr, error)] = [io::pipe()?, io::pipe()?];
    let streams = Streams {
        input: Source::holding(input)?,
        output: Fd(output.into()),
        error: Fd(error.into()),
        screen: None,
    };
    let process = sandbox.spawn(exec, streams)?;
    let mut cancel = Some(cancel);
    let mut pipes = [stdout, stderr].map(|pipe| Some(OwnedFd::from(pipe)));
    let (mut fetched, mut chunk) = (
        FetchedFiles::holding(most_fetched_bytes),
        Vec::with_capacity(CHUNK_BYTES),
    );
    loop {
        let [stdout, stderr] = pipes.each_ref().map(|pipe| pipe.as_ref().map(AsFd::as_fd));
        let [replied, out, err, cancelled] = wait([Some(process.as_fd()), stdout, stderr, cancel])?;
        for ((slot, is_ready), is_error) in pipes.iter_mut().zip([out, err]).zip([false, true]) {
            if let Some(pipe) = slot.as_ref().filter(|_| is_ready) {
                chunk.clear();
                match rustix::io::read(pipe, spare_capacity(&mut chunk))? {
                    0 => *slot = None,
                    _ => on_output(is_error, &chunk),
                }
            }
        }
        if cancel.take_if(|_| cancelled).is_some() {
            process.kill()?;
        }
        // All the output was written before the receipt, and is read first.
        if replied
            && !out
            && !err
            && let Some(receipt) = process.receive(|file| fetched.add(file))?
        {
            return Ok(Finished {
                receipt,
                is_lost: process.is_lost(),
                files: fetched.files,
                skipped: fetched.skipped,
            });
        }
    }
}

/// Says which of `readable` are, once any is.
fn wait<const N: usize>(readable: [Option<BorrowedFd<'_>>; N]) -> io::Result<[bool; N]> {
    let reading = readable
        .into_iter()
        .flatten()
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut polled = Vec::from_iter(reading);
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
    let mut ready = polled.iter().map(|polled| !polled.revents().is_empty());
    Ok(readable.map(|fd| fd.is_some() && ready.next() == Some(true)))
}

struct FetchedFiles {
    files: BTreeMap<String, Vec<u8>>,
    skipped: BTreeMap<String, String>,
    most: u64,
    room: u64,
}

impl FetchedFiles {
    fn holding(most: u64) -> Self {
        Self {
            files: BTreeMap::new(),
            skipped: BTreeMap::new(),
            most,
            room: most,
        }
    }

    fn add(&mut self, Fetched { path, file }: Fetched) {
        match file
            .map_err(io::Error::other)
            .and_then(|file| self.read(file.0.into()))
        {
            Ok(contents) => drop(self.files.insert(path, contents)),
            Err(error) => drop(self.skipped.insert(path, error.to_string())),
        }
    }

    fn read(&mut self, file: File) -> io::Result<Vec<u8>> {
        let (length, mut contents) = (file.metadata()?.len(), Vec::new());
        self.room = self.room.checked_sub(length).ok_or_else(|| {
            io::Error::other(format!(
                "the files brought back may hold {} in all",
                Size::Bytes(self.most)
            ))
        })?;
        file.take(length).read_to_end(&mut contents)?;
        Ok(contents)
    }
}
