//! Standard input. The command never gets the caller's descriptor: through /proc it could reopen
//! a file or a pipe for writing, and a socket would be a piece of the host's network.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use fumehood_sys::channel::Fd;
use fumehood_sys::files;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, MemfdFlags, SealFlags};
use rustix::pipe::SpliceFlags;
use serde::{Deserialize, Serialize};

use super::pipes::{Blocking, give_pipe, pipe_for, spawn_relay};
use crate::identity::Ids;
use crate::protocol::Stream;

/// A file up to this size is copied, so that it can be mapped and sought. A larger one is piped.
const MAX_COPIED_BYTES: i64 = 64 << 20;
const PIPE_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    /// Made for this command alone, which can therefore have it.
    Pipe(Fd),
    Shared(Fd),
    /// A memory file that nobody can change.
    Sealed(Fd),
}

impl Source {
    /// The command can seek in it, and map it.
    pub fn holding(bytes: &[u8]) -> io::Result<Self> {
        let file = sealed(|file| file.write_all(bytes).and_then(|()| file.rewind()))?;
        Ok(Self::Sealed(Fd(file.into())))
    }
}

pub enum Input {
    Nothing,
    /// The copy shares its position with the command's descriptor.
    Copied {
        original: File,
        copy: File,
    },
    Piped {
        writer: Option<OwnedFd>,
        relay: Arc<Relay>,
    },
}

pub struct Relay {
    source: File,
    /// The first bytes of a pipe are shown to the command but left in the pipe, with the writer that
    /// they went to. A command that reads nothing then takes nothing from the loop that runs it.
    peeked: Mutex<Option<(usize, OwnedFd)>>,
}

impl Input {
    pub fn prepare(source: Source, command: Ids, has_terminal: bool) -> io::Result<(Self, Stream)> {
        let source = match source {
            Source::Pipe(pipe) => {
                return give_pipe(&pipe, command)
                    .map(|()| (Self::Nothing, Stream::Descriptor(pipe)));
            }
            Source::Sealed(file) => return Ok((Self::Nothing, Stream::Descriptor(file))),
            Source::Shared(source) => File::from(source.0),
        };
        if has_terminal && source.is_terminal() {
            return Ok((Self::Nothing, Stream::Terminal));
        }
        let stat = rustix::fs::fstat(&source)?;
        if files::is_null_device(&stat) {
            return Ok((Self::Nothing, Stream::Null));
        }
        if FileType::from_raw_mode(stat.st_mode).is_file()
            && (1..=MAX_COPIED_BYTES).contains(&stat.st_size)
        {
            let copy = sealed_copy(&source)?;
            let stream = Stream::Descriptor(Fd::copy_of(&copy)?);
            return Ok((
                Self::Copied {
                    original: source,
                    copy,
                },
                stream,
            ));
        }
        let (reader, writer) = pipe_for(command)?;
        let relay = Arc::new(Relay {
            source,
            peeked: Mutex::default(),
        });
        Ok((
            Self::Piped {
                writer: Some(writer),
                relay,
            },
            Stream::Descriptor(Fd(reader)),
        ))
    }

    pub fn start(&mut self) -> io::Result<()> {
        if let Self::Piped { writer, relay } = self
            && let Some(writer) = writer.take()
        {
            let relay = Arc::clone(relay);
            spawn_relay(move || relay.run(&writer))?;
        }
        Ok(())
    }

    /// Leaves the caller's input where the command stopped reading.
    pub fn finish(self) {
        let _ = match self {
            Self::Nothing => Ok(()),
            Self::Copied {
                mut original,
                mut copy,
            } => (copy
                .stream_position()
                .and_then(|at| original.seek(SeekFrom::Start(at))))
            .map(drop),
            Self::Piped { relay, .. } => relay.consume_what_was_read(),
        };
    }
}

/// What lies before the caller's position was not offered, and is a hole in the copy.
fn sealed_copy(mut original: &File) -> io::Result<File> {
    let start = SeekFrom::Start(original.stream_position()?);
    sealed(|copy| {
        copy.seek(start)?;
        io::copy(&mut original, copy)?;
        copy.seek(start)?;
        original.seek(start).map(drop)
    })
}

fn sealed(fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let mut copy = File::from(rustix::fs::memfd_create(
        "stdin",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    fill(&mut copy)?;
    rustix::fs::fcntl_add_seals(
        &copy,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )?;
    Ok(copy)
}

impl Relay {
    fn run(&self, writer: &OwnedFd) -> io::Result<()> {
        // A pipe of one page is writable only when it is empty, which tells that the command read it.
        rustix::pipe::fcntl_setpipe_size(writer, 1)?;
        self.await_input(writer)?;
        if let Ok(mut slot) = self.peeked.lock()
            && let Ok(shown) =
                rustix::pipe::tee(&self.source, writer, PIPE_BYTES, SpliceFlags::NONBLOCK)
        {
            *slot = Some((shown, writer.try_clone()?));
        }
        if files::wait_for(writer, PollFlags::OUT)?.contains(PollFlags::ERR) {
            return Ok(());
        }
        self.consume_what_was_read()?;
        let _ = rustix::pipe::fcntl_setpipe_size(writer, PIPE_BYTES);
        let mut chunk = vec![0; PIPE_BYTES];
        loop {
            self.await_input(writer)?;
            let length @ 1.. = Blocking(&self.source).read(&mut chunk)? else {
                return Ok(());
            };
            Blocking(writer).write_all(chunk.get(..length).unwrap_or_default())?;
        }
    }

    /// Fails once nobody is left to read, so that the next command's input is not taken.
    fn await_input(&self, writer: &OwnedFd) -> io::Result<()> {
        let mut polled = [
            PollFd::new(&self.source, PollFlags::IN),
            PollFd::new(writer, PollFlags::empty()),
        ];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
        let [_, writer] = polled;
        (writer.revents().is_empty().then_some(())).ok_or(io::ErrorKind::BrokenPipe.into())
    }

    fn consume_what_was_read(&self) -> io::Result<()> {
        let Ok(mut peeked) = self.peeked.lock() else {
            return Ok(());
        };
        if let Some((shown, writer)) = peeked.take() {
            let read = (shown as u64).saturating_sub(rustix::io::ioctl_fionread(writer)?);
            let waiting = rustix::io::ioctl_fionread(&self.source)?;
            io::copy(
                &mut Blocking(&self.source).take(read.min(waiting)),
                &mut io::sink(),
            )?;
        }
        Ok(())
    }
}
