//! Takes an upload apart as it comes, holding only a little of it at a time.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};

use axum::body::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};

use crate::sandboxes::{Fault, Kind};

/// The most that is read in search of a part's headers.
const MAX_UNPARSED_BYTES: usize = 1 << 20;

pub type Pieces = BoxStream<'static, Result<Bytes, Fault>>;

/// It fails unless the data ends as gzip must.
pub fn inflated(pieces: Pieces) -> Pieces {
    let broken = |error| Kind::Invalid.because(format!("the body is not whole gzip: {error}"));
    let start = Some((pieces, MultiGzDecoder::new(Vec::new()), Bytes::new()));
    let inflate = move |state: Option<(Pieces, MultiGzDecoder<Vec<u8>>, Bytes)>| async move {
        let Some((mut pieces, mut decoder, mut unread)) = state else {
            return Ok(None);
        };
        while unread.is_empty() {
            match pieces.next().await {
                Some(piece) => unread = piece?,
                None => return Ok(Some((decoder.finish().map_err(broken)?.into(), None))),
            }
        }
        // One write takes no more than fills the decoder's own small buffer.
        let taken @ 1.. = decoder.write(&unread).map_err(broken)? else {
            return Err(broken(std::io::ErrorKind::InvalidData.into()));
        };
        let bytes = Bytes::from(std::mem::take(decoder.get_mut()));
        Ok(Some((
            bytes,
            Some((pieces, decoder, unread.slice(taken.min(unread.len())..))),
        )))
    };
    stream::try_unfold(start, inflate).boxed()
}

/// Left to itself, the parser reads all that it can get. This gives it a piece only when it is stuck.
#[derive(Default)]
struct Valve {
    is_open: AtomicBool,
    /// Since the parser last gave something.
    passed: AtomicUsize,
}

impl Valve {
    fn before(self: Arc<Self>, mut pieces: Pieces) -> impl Stream<Item = Result<Bytes, Fault>> {
        stream::poll_fn(move |waker| {
            if !self.is_open.load(Relaxed) {
                return Poll::Pending;
            }
            if self.passed.load(Relaxed) > MAX_UNPARSED_BYTES {
                return Some(Err(Kind::Invalid.because("a part's headers are too long"))).into();
            }
            let piece = ready!(pieces.poll_next_unpin(waker));
            self.passed
                .fetch_add(piece.iter().flatten().map(Bytes::len).sum(), Relaxed);
            self.is_open.store(false, Relaxed);
            piece.into()
        })
    }

    async fn feed<T>(&self, parsing: impl Future<Output = multer::Result<T>>) -> Result<T, Fault> {
        let mut parsing = pin!(parsing);
        let parsed = std::future::poll_fn(|waker| {
            loop {
                let parsed = parsing.as_mut().poll(waker);
                // If it was open already, the body has nothing yet, and will wake this task.
                if parsed.is_ready() || self.is_open.swap(true, Relaxed) {
                    break parsed;
                }
            }
        });
        let parsed = parsed.await;
        self.passed.store(0, Relaxed);
        parsed.map_err(|error| {
            let cause = std::error::Error::source(&error)
                .and_then(|it| it.downcast_ref())
                .cloned();
            cause.unwrap_or_else(|| {
                Kind::Invalid.because(format!("the form is broken: {:.300}", error.to_string()))
            })
        })
    }
}

/// A body in `multipart/form-data`.
pub struct Form {
    parser: multer::Multipart<'static>,
    valve: Arc<Valve>,
}

impl Form {
    pub fn new(pieces: Pieces, boundary: String) -> Self {
        let valve = Arc::new(Valve::default());
        let parser = multer::Multipart::new(valve.clone().before(pieces), boundary);
        Self { parser, valve }
    }

    /// Its name and its contents, which must be dropped before the next call.
    pub async fn next_file(&mut self) -> Result<Option<(Option<String>, Pieces)>, Fault> {
        while let Some(mut field) = self.valve.feed(self.parser.next_field()).await? {
            if field.name() != Some("file") {
                while self.valve.feed(field.chunk()).await?.is_some() {}
                continue;
            }
            let name = field.file_name().map(|it| it.replace(r"\\", r"\"));
            let contents =
                stream::try_unfold((field, self.valve.clone()), async |(mut field, valve)| {
                    Ok(valve
                        .feed(field.chunk())
                        .await?
                        .map(|it| (it, (field, valve))))
                });
            return Ok(Some((name, contents.boxed())));
        }
        Ok(None)
    }
}
