//! The process that unpacks one layer, or lists one local archive.

mod entries;
mod members;
mod walls;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use fumehood_sys::channel::Fd;
use serde::{Deserialize, Serialize};

pub(crate) use self::entries::{MAX_CLOSED, MAX_LAYER_BYTES};
pub(crate) use self::members::{Member, Members};
use crate::digest::{Digest, Hashed};

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub(crate) folder: PathBuf,
    /// A tar archive, compressed or not.
    pub(crate) input: Fd,
    pub(crate) task: Task,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// Its answer is [`Contents`].
    Unpack,
    /// Its answer is [`Members`], whose places are in the input, or else in a decompressed copy of that.
    List { copy: Option<Fd> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub diff_id: Digest,
    pub bytes: u64,
    pub files: u64,
    /// It hides every layer beneath, which overlayfs cannot be told by a mark.
    pub is_opaque: bool,
    /// Some of what is closed to its owner, each after its depth.
    pub closed: BTreeSet<(usize, String)>,
}

/// The process must have one thread. It answers on standard output, and must then exit.
pub fn obey(order: Order) -> io::Result<()> {
    let input = walls::enter(&order.folder).map(|()| File::from(order.input.0));
    match order.task {
        Task::Unpack => answer(input.and_then(unpack)),
        Task::List { copy: None } => answer(input.and_then(|it| members::list(it, None))),
        Task::List { copy: Some(copy) } => {
            let plain = input.and_then(decompressed);
            answer(
                plain.and_then(|it| members::list(it.take(MAX_LAYER_BYTES), Some(copy.0.into()))),
            )
        }
    }
}

fn answer(outcome: io::Result<impl Serialize>) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout());
    serde_json::to_writer(&mut output, &outcome.map_err(|error| error.to_string()))?;
    output.flush()
}

/// By its first bytes, since media types are often wrong.
fn decompressed<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(start.clone()).chain(input));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        // The second is a frame to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [0xfd, b'7', b'z', b'X'] | [b'B', b'Z', b'h', b'1'..=b'9'] => {
            return Err(io::Error::other(
                "it is compressed with xz or bzip2, and only gzip and zstd are read",
            ));
        }
        _ => Box::new(input),
    })
}

fn unpack(input: File) -> io::Result<Contents> {
    let plain = Hashed::new(decompressed(input)?.take(MAX_LAYER_BYTES), None);
    let mut plain = BufReader::with_capacity(BUFFER_BYTES, plain);
    let tally = entries::unpack(&mut plain)?;
    // What follows the last entry counts for the digest.
    while let length @ 1.. = plain.fill_buf()?.len() {
        plain.consume(length);
    }
    Ok(Contents {
        diff_id: plain.get_ref().digest(),
        bytes: tally.bytes,
        files: tally.files,
        is_opaque: tally.is_opaque,
        closed: tally.closed,
    })
}
