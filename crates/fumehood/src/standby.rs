//! A service's hold on a sandbox that is made ahead of its one job.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use fumehood_jail::Job;
use fumehood_jail::desk::{
    self, Arrangement, Fetched, FromSupervisor, Parcel, ServiceEnd, ToSupervisor,
};
use fumehood_jail::parts::files;
use fumehood_policy::{Receipt, Size};
use rustix::event::{PollFd, PollFlags};

use crate::helper::{self, Order};
use crate::template::Template;

const CHUNK_BYTES: usize = 64 << 10;

/// Dropping it ends everything inside, and waits for the walls to be taken down.
pub struct Sandbox {
    helper: Child,
    socket: UnixStream,
    desk: ServiceEnd,
    stdin: Option<PipeWriter>,
}

pub struct Delivery<'a> {
    pub arguments: &'a [String],
    pub files: Vec<(&'a str, &'a [u8])>,
    pub stdin: &'a [u8],
    pub timeout: Option<Duration>,
    pub fetch: &'a [String],
    pub most_fetched_bytes: u64,
}

pub struct Finished {
    pub receipt: Receipt,
    pub files: BTreeMap<String, Vec<u8>>,
    /// What was asked for and found, but not brought back, with the reason.
    pub skipped: BTreeMap<String, String>,
}

impl Sandbox {
    /// Returns at once, while the walls are being built.
    pub fn make(
        job: &Job,
        nursery: Option<&Path>,
        template: Option<&Template>,
    ) -> io::Result<Self> {
        let (desk, its_desk) = desk::pair()?;
        let (its_stdin, stdin) = io::pipe()?;
        rustix::io::ioctl_fionbio(&stdin, true)?;
        let arrangement = Arrangement {
            nursery: nursery.map(Into::into),
            template_buffer: template.map(|template| template.facts.buffer),
        };
        let mut descriptors = vec![its_stdin.as_fd(), its_desk.as_fd()];
        descriptors.extend(
            template
                .iter()
                .flat_map(|it| &it.descriptors)
                .map(AsFd::as_fd),
        );
        let order = Order::StandBy(Cow::Borrowed(job), arrangement);
        let (helper, socket) = helper::spawn(&order, &descriptors, Stdio::piped(), Stdio::piped())?;
        Ok(Self {
            helper,
            socket,
            desk,
            stdin: Some(stdin),
        })
    }

    /// Waits until the walls are confirmed. Returns the receipt of a refusal if they are not.
    pub fn await_confirmation(&self) -> io::Result<Option<Receipt>> {
        let is_ready = matches!(self.desk.receive(), Ok(Some((FromSupervisor::Ready, _))));
        if is_ready && !files::is_readable(&self.socket) {
            return Ok(None);
        }
        helper::read_receipt(&self.socket).map(Some)
    }

    /// Runs the job, and kills it if `cancel` becomes readable. `on_output` is told whether the
    /// bytes are from standard error.
    pub fn run(
        &mut self,
        delivery: &Delivery<'_>,
        cancel: BorrowedFd<'_>,
        mut on_output: impl FnMut(bool, &[u8]),
    ) -> io::Result<Finished> {
        let parcel = Parcel::pack(
            delivery.arguments,
            delivery.fetch,
            delivery.files.iter().copied(),
        )?;
        let timeout = delivery.timeout;
        self.desk
            .send_with(&ToSupervisor::Deliver { timeout }, &[parcel.as_fd()])?;
        drop(parcel);
        let mut streams = [
            self.helper.stdout.take().map(OwnedFd::from),
            self.helper.stderr.take().map(OwnedFd::from),
        ];
        let (mut unsent, mut cancel) = (delivery.stdin, Some(cancel));
        let mut basket = Basket::holding(delivery.most_fetched_bytes);
        let (mut chunk, mut has_desk) = (vec![0; CHUNK_BYTES], true);
        loop {
            self.stdin.take_if(|_| unsent.is_empty());
            let [stdout, stderr] = streams.each_ref().map(|it| it.as_ref().map(AsFd::as_fd));
            let desk = has_desk.then(|| self.desk.as_fd());
            let readable = [stdout, stderr, desk, cancel, Some(self.socket.as_fd())];
            let [out, err, fetched, cancelled, ended] = wait(readable, self.stdin.as_ref())?;
            for ((stream, is_ready), is_error) in
                streams.iter_mut().zip([out, err]).zip([false, true])
            {
                let Some(pipe) = stream.as_ref().filter(|_| is_ready) else {
                    continue;
                };
                match rustix::io::read(pipe, &mut chunk)? {
                    0 => *stream = None,
                    length => on_output(is_error, chunk.get(..length).unwrap_or_default()),
                }
            }
            if fetched {
                match self.desk.receive()? {
                    Some((FromSupervisor::Fetched(found), mut file)) => {
                        basket.add(found, file.pop())
                    }
                    _ => has_desk = false,
                }
            }
            if cancel.take_if(|_| cancelled).is_some() {
                self.socket.shutdown(Shutdown::Write)?;
            }
            match self.stdin.as_mut().map(|stdin| stdin.write(unsent)) {
                Some(Ok(length)) => unsent = unsent.get(length..).unwrap_or_default(),
                // A program need not read its input.
                Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => unsent = &[],
                _ => {}
            }
            // All else was sent before the receipt, but may have come after it was polled for.
            let sources = streams
                .iter()
                .flatten()
                .map(AsFd::as_fd)
                .chain(has_desk.then(|| self.desk.as_fd()));
            if ended && !Vec::from_iter(sources).into_iter().any(files::is_readable) {
                return Ok(Finished {
                    receipt: helper::read_receipt(&self.socket)?,
                    files: basket.files,
                    skipped: basket.skipped,
                });
            }
        }
    }
}

/// Says which of `readable` are, once any is or `writable` has room.
fn wait<const N: usize>(
    readable: [Option<BorrowedFd<'_>>; N],
    writable: Option<&PipeWriter>,
) -> io::Result<[bool; N]> {
    let reading = readable
        .into_iter()
        .flatten()
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut polled =
        Vec::from_iter(reading.chain(writable.map(|pipe| PollFd::new(pipe, PollFlags::OUT))));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
    let mut ready = polled.iter().map(|polled| !polled.revents().is_empty());
    Ok(readable.map(|fd| fd.is_some() && ready.next() == Some(true)))
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        (self.helper.stdout, self.helper.stderr) = (None, None);
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = rustix::net::shutdown(&self.desk, rustix::net::Shutdown::Both);
        let _ = self.helper.wait();
    }
}

struct Basket {
    files: BTreeMap<String, Vec<u8>>,
    skipped: BTreeMap<String, String>,
    most: u64,
    room: u64,
}

impl Basket {
    fn holding(most: u64) -> Self {
        Self {
            files: BTreeMap::new(),
            skipped: BTreeMap::new(),
            most,
            room: most,
        }
    }

    fn add(&mut self, Fetched { path, skipped }: Fetched, file: Option<OwnedFd>) {
        let file =
            file.ok_or_else(|| io::Error::other(skipped.unwrap_or("it did not arrive".into())));
        match file.and_then(|file| self.read(file.into())) {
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
