//! Standard output and error. Each is relayed by a thread, so that a slow reader holds up the
//! command, as it would outside, but never the clock. A stream that stays silent gets no thread.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fumehood_plan::Purpose;
use fumehood_policy::{ControlReport, State};
use fumehood_sys::channel::Fd;
use fumehood_sys::files::{self, Ready};
use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, PollFlags};
use rustix::pipe::PipeFlags;
use serde::{Deserialize, Serialize};

use super::pace::Pace;
use super::pipes::{Blocking, pipe_for, spawn_relay};
use super::transcript::{LastWords, Transcript};
use crate::identity::Ids;
use crate::protocol::Stream;

/// More than a terminal can hold. Unlike a pipe, it does not say how much that is.
const TERMINAL_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// How long the last output may wait for a reader once the command has been cut short.
pub const DRAIN_GRACE: Duration = Duration::from_secs(1);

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

/// What the relays of one command have in common.
struct Common {
    budget: Option<Budget>,
    transcript: Option<Transcript>,
    last_words: LastWords,
    /// Readable once the command has ended, if its descendants may live on.
    ended: Option<OwnedFd>,
    /// The first write that failed.
    error: OnceLock<String>,
    /// Whether output may be a moment late, since the command can get no answer to it.
    is_paced: bool,
}

struct Relay {
    source: OwnedFd,
    destination: OwnedFd,
    is_error: bool,
}

/// What a sandbox's terminal shows, and the caller's terminal that it goes to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Screen {
    pub master: Fd,
    pub host: Fd,
    pub is_error: bool,
}

pub struct Output {
    common: Arc<Common>,
    waiting: Vec<Relay>,
    /// One for each relay that has started, which hangs up when it has finished.
    busy: Vec<OwnedFd>,
}

fn event() -> rustix::io::Result<OwnedFd> {
    rustix::event::eventfd(0, EventfdFlags::CLOEXEC)
}

impl Output {
    pub fn new(
        limit: Option<u64>,
        transcript: Option<Transcript>,
        purpose: Purpose,
    ) -> io::Result<Self> {
        let budget = |limit| {
            event().map(|exceeded| Budget {
                remaining: AtomicU64::new(limit),
                exceeded,
            })
        };
        let common = Common {
            budget: limit.map(budget).transpose()?,
            transcript,
            last_words: LastWords::default(),
            is_paced: matches!(purpose, Purpose::Job | Purpose::WarmJob),
            ended: (purpose == Purpose::Lasting).then(event).transpose()?,
            error: OnceLock::new(),
        };
        Ok(Self {
            common: common.into(),
            waiting: Vec::new(),
            busy: Vec::new(),
        })
    }

    /// Returns the command's standard output and error.
    pub fn lead_to(
        &mut self,
        [output, error]: [OwnedFd; 2],
        command: Ids,
        has_terminal: bool,
    ) -> io::Result<[Stream; 2]> {
        let (of_output, of_error) = (rustix::fs::fstat(&output)?, rustix::fs::fstat(&error)?);
        let is_unwatched = self.common.budget.is_none() && self.common.transcript.is_none();
        let mut stream_to = |destination: OwnedFd, stat, is_error| {
            if has_terminal && destination.is_terminal() {
                return Ok(Stream::Terminal);
            }
            if is_unwatched && files::is_null_device(stat) {
                return Ok(Stream::Null);
            }
            let (source, writer) = pipe_for(command)?;
            self.add(source, destination, is_error);
            io::Result::Ok(Stream::Descriptor(Fd(writer)))
        };
        let output = stream_to(output, &of_output, false)?;
        let is_same = (of_output.st_dev, of_output.st_ino) == (of_error.st_dev, of_error.st_ino);
        let error = match &output {
            // After 2>&1, one pipe keeps the two in order.
            Stream::Descriptor(pipe) if is_same => Stream::Descriptor(Fd::copy_of(pipe)?),
            _ => stream_to(error, &of_error, true)?,
        };
        Ok([output, error])
    }

    pub fn add(&mut self, source: OwnedFd, destination: OwnedFd, is_error: bool) {
        self.waiting.push(Relay {
            source,
            destination,
            is_error,
        });
    }

    /// What to wait on before calling [`Self::advance`].
    pub fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let sources = self.waiting.iter().map(|relay| &relay.source);
        sources.chain(&self.busy).map(AsFd::as_fd)
    }

    pub fn advance(&mut self, ready: &Ready) -> io::Result<()> {
        self.busy.retain(|pipe| !ready.has(pipe));
        for relay in Vec::from_iter(
            self.waiting
                .extract_if(.., |relay| ready.has(&relay.source)),
        ) {
            if files::wait_for(&relay.source, PollFlags::IN)?.contains(PollFlags::IN) {
                self.start(relay)?;
            }
        }
        Ok(())
    }

    pub fn start_all(&mut self) -> io::Result<()> {
        (std::mem::take(&mut self.waiting).into_iter()).try_for_each(|relay| self.start(relay))
    }

    fn start(&mut self, relay: Relay) -> io::Result<()> {
        let (done, busy) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let common = self.common.clone();
        self.busy.push(done);
        spawn_relay(move || {
            let passed = relay.pass_on(&common);
            // A failure closes the source too. Otherwise a survivor's write must not fail.
            let source = passed.map(|()| relay.source);
            drop((relay.destination, busy));
            io::copy(&mut Blocking(source?), &mut io::sink()).map(drop)
        })
    }

    /// What survivors print from now on is discarded.
    pub fn end_with_the_command(&mut self) -> io::Result<()> {
        let Some(ended) = &self.common.ended else {
            return Ok(());
        };
        rustix::io::write(ended, &1u64.to_ne_bytes())?;
        self.advance(&files::readable_among(
            self.watched(),
            Some(Duration::ZERO),
        )?)?;
        self.start_all()
    }

    pub fn last_words(&self) -> String {
        self.common.last_words.text()
    }

    pub fn is_drained(&self) -> bool {
        self.waiting.is_empty() && self.busy.is_empty()
    }

    pub fn report(&self) -> Option<ControlReport> {
        let bytes = self
            .common
            .budget
            .as_ref()?
            .remaining
            .load(Ordering::Relaxed);
        let evidence = format!("every stream is relayed, with {bytes} bytes to go");
        Some(ControlReport::new(
            State::Supervised,
            "the supervisor counts what it relays",
            evidence,
        ))
    }

    /// Readable once the command has printed more than its limit.
    pub fn exceeded(&self) -> Option<BorrowedFd<'_>> {
        (self.common.budget.as_ref()).map(|budget| budget.exceeded.as_fd())
    }

    /// Why some output was lost. If the command was cut short, its outcome already says so.
    pub fn loss(&self, has_ended_by_itself: bool) -> Option<String> {
        let abandoned = "the last of the output was not read before the run was told to stop";
        let is_abandoned = has_ended_by_itself && !self.is_drained();
        (self.common.error.get().cloned()).or_else(|| is_abandoned.then(|| abandoned.into()))
    }
}

impl Relay {
    /// Returns at the end of the source, or of what it held when the command ended.
    fn pass_on(&self, common: &Common) -> io::Result<()> {
        let (mut chunk, mut left) = (Vec::with_capacity(CHUNK_BYTES), None);
        let mut pace = common.is_paced.then(Pace::default);
        loop {
            if let Some(ended) = common.ended.as_ref().filter(|_| left.is_none()) {
                let [_, has_ended] =
                    files::wait_readable([Some(self.source.as_fd()), Some(ended.as_fd())], None)?;
                let held = || match self.source.is_terminal() {
                    true => Ok(TERMINAL_BYTES),
                    false => rustix::io::ioctl_fionread(&self.source),
                };
                left = has_ended.then(held).transpose()?;
            }
            chunk.clear();
            let is_drained =
                left.is_some_and(|left| left == 0 || !files::is_readable(&self.source));
            if is_drained || rustix::io::read(&self.source, spare_capacity(&mut chunk))? == 0 {
                return Ok(());
            }
            left = left.map(|left| left.saturating_sub(chunk.len() as u64));
            chunk.truncate(
                (common.budget.as_ref()).map_or(usize::MAX, |budget| budget.spend(chunk.len())),
            );
            common.last_words.record(self.is_error, &chunk);
            if let Some(transcript) = &common.transcript {
                transcript.record(self.is_error, &chunk);
            }
            Blocking(&self.destination)
                .write_all(&chunk)
                .inspect_err(|error| {
                    // A reader that has left wants no more. The command gets SIGPIPE, as outside.
                    if error.kind() != io::ErrorKind::BrokenPipe {
                        let stream = if self.is_error { "error" } else { "output" };
                        (common.error)
                            .get_or_init(|| format!("cannot write standard {stream}: {error}"));
                    }
                })?;
            if let Some(pause) = pace.as_mut().and_then(|it| it.pause_after(chunk.len())) {
                std::thread::sleep(pause);
            }
        }
    }
}
