//! Standard input. The command never gets the caller's descriptor: through /proc it could reopen
//! a file or a pipe for writing, and a socket would be a piece of the host's network.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::event::PollFlags;
use rustix::fs::{FileType, MemfdFlags, SealFlags};
use rustix::pipe::SpliceFlags;
use rustix::stdio::stdin;

use super::output::{Blocking, pipe_for, spawn_relay};
use crate::identity::Ids;
use crate::init::Stream;
use crate::sys::files;

/// A file up to this size is copied, so that it can be mapped and sought. A larger one is piped.
const MAX_COPIED_BYTES: i64 = 64 << 20;
const PIPE_BYTES: usize = 64 << 10;

pub enum Input {
    Nothing,
    /// Shares its position with the command's descriptor.
    Copied(File),
    Piped {
        writer: Option<OwnedFd>,
        peeked: Arc<Peeked>,
    },
}

/// The first bytes of a pipe are shown to the command but left in the pipe, with the writer that
/// they went to. A command that reads nothing then takes nothing from the loop that runs it.
#[derive(Default)]
pub struct Peeked(Mutex<Option<(usize, OwnedFd)>>);

impl Peeked {
    fn consume_what_was_read(&self) -> io::Result<()> {
        let Ok(mut peeked) = self.0.lock() else {
            return Ok(());
        };
        if let Some((shown, writer)) = peeked.take() {
            let read = (shown as u64).saturating_sub(rustix::io::ioctl_fionread(writer)?);
            let waiting = rustix::io::ioctl_fionread(stdin())?;
            io::copy(
                &mut Blocking(stdin()).take(read.min(waiting)),
                &mut io::sink(),
            )?;
        }
        Ok(())
    }
}

impl Input {
    pub fn prepare(command: Ids) -> io::Result<(Self, Stream)> {
        if io::stdin().is_terminal() {
            return Ok((Self::Nothing, Stream::Terminal));
        }
        let stat = rustix::fs::fstat(stdin())?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        if files::is_null_device(&stat) {
            return Ok((Self::Nothing, Stream::Null));
        }
        if kind == FileType::RegularFile && (1..=MAX_COPIED_BYTES).contains(&stat.st_size) {
            let copy = sealed_copy()?;
            return Ok((
                Self::Copied(copy.try_clone()?),
                Stream::Descriptor(copy.into()),
            ));
        }
        let (reader, writer) = pipe_for(command)?;
        Ok((
            Self::Piped {
                writer: Some(writer),
                peeked: Arc::default(),
            },
            Stream::Descriptor(reader),
        ))
    }

    pub fn start(&mut self) -> io::Result<()> {
        if let Self::Piped { writer, peeked } = self
            && let Some(writer) = writer.take()
        {
            let peeked = Arc::clone(peeked);
            spawn_relay(move || relay(writer, &peeked))?;
        }
        Ok(())
    }

    /// Leaves the caller's input where the command stopped reading.
    pub fn finish(self) {
        let _ = match self {
            Self::Nothing => Ok(()),
            Self::Copied(mut copy) => copy
                .stream_position()
                .and_then(|at| caller_file()?.seek(SeekFrom::Start(at)))
                .map(drop),
            Self::Piped { peeked, .. } => peeked.consume_what_was_read(),
        };
    }
}

fn caller_file() -> io::Result<File> {
    stdin().try_clone_to_owned().map(File::from)
}

/// What lies before the caller's position was not offered, and is a hole in the copy.
fn sealed_copy() -> io::Result<File> {
    let mut copy = File::from(rustix::fs::memfd_create(
        "stdin",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    let mut original = caller_file()?;
    let start = SeekFrom::Start(original.stream_position()?);
    copy.seek(start)?;
    io::copy(&mut &original, &mut copy)?;
    copy.seek(start)?;
    original.seek(start)?;
    rustix::fs::fcntl_add_seals(
        &copy,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )?;
    Ok(copy)
}

fn relay(writer: OwnedFd, peeked: &Peeked) -> io::Result<()> {
    // A pipe of one page is writable only when it is empty, which tells that the command read it.
    rustix::pipe::fcntl_setpipe_size(&writer, 1)?;
    files::wait_for(stdin(), PollFlags::IN)?;
    if let Ok(mut slot) = peeked.0.lock()
        && let Ok(shown) = rustix::pipe::tee(stdin(), &writer, PIPE_BYTES, SpliceFlags::NONBLOCK)
    {
        *slot = Some((shown, writer.try_clone()?));
    }
    if files::wait_for(&writer, PollFlags::OUT)?.contains(PollFlags::ERR) {
        return Ok(());
    }
    peeked.consume_what_was_read()?;
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
    let mut source = io::BufReader::with_capacity(PIPE_BYTES, Blocking(stdin()));
    let mut sink = Blocking(writer);
    io::copy(&mut source, &mut sink)?;
    sink.flush()
}
