//! Standard output and error. Each is relayed by a thread, so that a slow reader holds up the
//! command, as it would outside, but never the clock.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFlags};
use rustix::fs::Uid;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::process::Signal;
use rustix::stdio::{stderr, stdout};

use super::transcript::Transcript;
use crate::identity::Ids;
use crate::init::Stream;
use crate::sys::files;
use crate::sys::signal::Signals;

const CHUNK_BYTES: usize = 64 << 10;
/// How long the last output may wait for a reader once the run has been cut short.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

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

/// A pipe that the command owns, so that it can open /dev/stdout and its kin.
pub fn pipe_for(command: Ids) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    if rustix::fs::fchown(&reader, Some(Uid::from_raw(command.uid)), None).is_err() {
        // An ordinary user cannot give it to a subordinate uid. Only its holders can name it.
        rustix::fs::fchmod(&reader, 0o666.into())?;
    }
    Ok((reader, writer))
}

/// A relay that fails drops its end of the pipe, which is how the command learns of it.
pub fn spawn_relay(relay: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new()
        .stack_size(128 << 10)
        .spawn(relay)
        .map(drop)
}

struct Budget {
    remaining: AtomicU64,
    exceeded: OwnedFd,
}

impl Budget {
    /// How many of `wanted` bytes may pass.
    fn spend(&self, wanted: usize) -> usize {
        let spend = |remaining: u64| Some(remaining.saturating_sub(wanted as u64));
        let before = self
            .remaining
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend)
            .unwrap_or(0);
        if before < wanted as u64 {
            let _ = rustix::io::write(&self.exceeded, &1u64.to_ne_bytes());
        }
        wanted.min(usize::try_from(before).unwrap_or(usize::MAX))
    }
}

pub struct Output {
    unstarted: Vec<(OwnedFd, BorrowedFd<'static>)>,
    budget: Option<Arc<Budget>>,
    transcript: Option<Transcript>,
    /// Each relay holds the writer, so the reader hangs up when the last has finished.
    drained: OwnedFd,
    busy: Option<Arc<OwnedFd>>,
    /// The first write that failed.
    error: Arc<OnceLock<String>>,
}

impl Output {
    pub fn new(limit: Option<u64>, transcript: Option<Transcript>) -> io::Result<Self> {
        let budget = |limit| {
            let exceeded = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
            io::Result::Ok(Arc::new(Budget {
                remaining: AtomicU64::new(limit),
                exceeded,
            }))
        };
        let (drained, busy) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        Ok(Self {
            unstarted: Vec::new(),
            budget: limit.map(budget).transpose()?,
            transcript,
            drained,
            busy: Some(Arc::new(busy)),
            error: Arc::default(),
        })
    }

    pub fn prepare(
        command: Ids,
        limit: Option<u64>,
        transcript: Option<Transcript>,
    ) -> io::Result<(Self, [Stream; 2])> {
        let mut output = Self::new(limit, transcript)?;
        let out = output.stream_to(stdout(), command)?;
        let (out_stat, err_stat) = (rustix::fs::fstat(stdout())?, rustix::fs::fstat(stderr())?);
        let err = match &out {
            // After 2>&1, one pipe keeps the two in order.
            Stream::Descriptor(pipe)
                if (out_stat.st_dev, out_stat.st_ino) == (err_stat.st_dev, err_stat.st_ino) =>
            {
                Stream::Descriptor(pipe.try_clone()?)
            }
            _ => output.stream_to(stderr(), command)?,
        };
        Ok((output, [out, err]))
    }

    fn stream_to(&mut self, destination: BorrowedFd<'static>, command: Ids) -> io::Result<Stream> {
        if destination.is_terminal() {
            return Ok(Stream::Terminal);
        }
        let unwatched = self.budget.is_none() && self.transcript.is_none();
        if unwatched && files::is_null_device(&rustix::fs::fstat(destination)?) {
            return Ok(Stream::Null);
        }
        let (reader, writer) = pipe_for(command)?;
        self.unstarted.push((reader, destination));
        Ok(Stream::Descriptor(writer))
    }

    pub fn start(&mut self) -> io::Result<()> {
        let unstarted = std::mem::take(&mut self.unstarted);
        unstarted
            .into_iter()
            .try_for_each(|(source, destination)| self.relay(source, destination))
    }

    pub fn relay(&mut self, source: OwnedFd, destination: BorrowedFd<'static>) -> io::Result<()> {
        let (budget, busy) = (self.budget.clone(), self.busy.clone());
        let (transcript, first_error) = (self.transcript.clone(), self.error.clone());
        let is_stderr = destination.as_raw_fd() == stderr().as_raw_fd();
        spawn_relay(move || {
            let _busy = busy;
            // Most commands leave one of their streams silent, and it needs no buffer.
            if !files::wait_for(&source, PollFlags::IN)?.contains(PollFlags::IN) {
                return Ok(());
            }
            let mut source = io::BufReader::with_capacity(CHUNK_BYTES, Blocking(source));
            while let chunk @ [_, ..] = source.fill_buf()? {
                let length = chunk.len();
                let allowed = budget
                    .as_ref()
                    .map_or(length, |budget| budget.spend(length));
                let allowed = chunk.get(..allowed).unwrap_or_default();
                if let Some(transcript) = &transcript {
                    transcript.record(is_stderr, allowed);
                }
                if let Err(error) = Blocking(destination).write_all(allowed) {
                    // A reader that has left wants no more. The command gets SIGPIPE, as outside.
                    if error.kind() != io::ErrorKind::BrokenPipe {
                        let stream = if is_stderr { "error" } else { "output" };
                        first_error
                            .get_or_init(|| format!("cannot write standard {stream}: {error}"));
                    }
                    return Err(error);
                }
                source.consume(length);
            }
            Ok(())
        })
    }

    pub fn remaining(&self) -> Option<u64> {
        self.budget
            .as_ref()
            .map(|budget| budget.remaining.load(Ordering::Relaxed))
    }

    /// Readable once the command has printed more than its limit.
    pub fn exceeded(&self) -> Option<BorrowedFd<'_>> {
        self.budget.as_ref().map(|budget| budget.exceeded.as_fd())
    }

    /// Waits for the reader to take the last of the output, unless someone asks to stop. Returns
    /// why some was lost. If the run was cut short, its outcome already says so.
    pub fn drain(
        &mut self,
        patient: bool,
        cancel: Option<BorrowedFd<'_>>,
        signals: &Signals,
    ) -> Option<String> {
        self.busy = None;
        let mut limit = (!patient).then_some(DRAIN_GRACE);
        let watched = [Some(self.drained.as_fd()), cancel, Some(signals.as_fd())];
        let is_drained = loop {
            match files::wait_readable(watched, limit) {
                Ok([false, false, true]) => {}
                ready => break ready.is_ok_and(|[is_drained, ..]| is_drained),
            }
            if !matches!(
                signals.next(),
                Some(Signal::WINCH | Signal::CONT | Signal::TSTP)
            ) {
                limit = Some(DRAIN_GRACE);
            }
        };
        let abandoned = "the last of the output was not read before the run was told to stop";
        (self.error.get().cloned()).or_else(|| (patient && !is_drained).then(|| abandoned.into()))
    }
}
