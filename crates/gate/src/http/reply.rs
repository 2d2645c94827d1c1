//! What the command is sent: a server's reply without the secrets, or the gate's own.

use std::io::{self, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::scrub::{Needles, Scrubber};

/// Deflate grows by about a thousand times at most, so this bounds one step's output.
const COMPRESSED_STEP: usize = 1024;

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    /// `None` ends it.
    fn step(&mut self, input: Option<&[u8]>) -> io::Result<Bytes> {
        let output = match (self, input) {
            (Self::Gzip(it), Some(input)) => it
                .write_all(input)
                .and_then(|()| it.flush())
                .map(|()| it.get_mut()),
            (Self::Zlib(it), Some(input)) => it
                .write_all(input)
                .and_then(|()| it.flush())
                .map(|()| it.get_mut()),
            (Self::Gzip(it), None) => it.try_finish().map(|()| it.get_mut()),
            (Self::Zlib(it), None) => it.try_finish().map(|()| it.get_mut()),
        };
        output.map(|it| std::mem::take(it).into())
    }
}

pub struct Scrubbed {
    source: Option<Incoming>,
    needles: Rc<Needles>,
    scrubber: Scrubber,
    decoder: Option<Box<Decoder>>,
    undecoded: Bytes,
    trailers: Option<HeaderMap>,
}

pub enum Reply {
    Own(Option<Bytes>),
    /// From a host that has no secret.
    Whole(Incoming),
    Scrubbed(Box<Scrubbed>),
}

pub fn own(status: StatusCode, text: String) -> Response<Reply> {
    let mut response = Response::new(Reply::Own(Some(text.into())));
    *response.status_mut() = status;
    (response.headers_mut()).insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    response
}

fn scrub_headers(headers: &HeaderMap, needles: &Needles) -> HeaderMap {
    let kept = headers
        .iter()
        .filter(|(name, _)| !needles.is_in_any_case_in(name.as_str()));
    let scrubbed = |value: &HeaderValue| {
        HeaderValue::from_maybe_shared(needles.scrub(Bytes::copy_from_slice(value.as_bytes()))).ok()
    };
    kept.filter_map(|(name, value)| Some((name.clone(), scrubbed(value)?)))
        .collect()
}

/// `None` if it is in an encoding that cannot be looked into.
pub fn scrubbed(response: Response<Incoming>, needles: Rc<Needles>) -> Option<Response<Reply>> {
    let (parts, source) = response.into_parts();
    let mut headers = scrub_headers(&parts.headers, &needles);
    let codings = |name| {
        let values = parts
            .headers
            .get_all(name)
            .iter()
            .map(|it| it.as_bytes().to_ascii_lowercase());
        Vec::from_iter(values.filter(|it| !matches!(&it[..], b"" | b"identity"))).join(&b',')
    };
    // gRPC and Connect compress each message, and say so in a header of their own.
    if ["grpc-encoding", "connect-content-encoding"]
        .into_iter()
        .any(|name| !codings(HeaderName::from_static(name)).is_empty())
    {
        return None;
    }
    let decoder = match (
        &codings(header::CONTENT_ENCODING)[..],
        &codings(header::TRANSFER_ENCODING)[..],
    ) {
        _ if source.is_end_stream() => None,
        (b"", b"" | b"chunked") => None,
        (b"gzip" | b"x-gzip", b"" | b"chunked") => {
            Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new())))
        }
        (b"deflate", b"" | b"chunked") => Some(Decoder::Zlib(ZlibDecoder::new(Vec::new()))),
        _ => return None,
    };
    if decoder.is_some() {
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
    }
    let body = Scrubbed {
        source: Some(source).filter(|it| !it.is_end_stream()),
        needles,
        scrubber: Scrubber::default(),
        decoder: decoder.map(Box::new),
        undecoded: Bytes::new(),
        trailers: None,
    };
    // A new one, since the old holds the server's own words for its status.
    let mut response = Response::new(Reply::Scrubbed(body.into()));
    (
        *response.status_mut(),
        *response.version_mut(),
        *response.headers_mut(),
    ) = (parts.status, parts.version, headers);
    Some(response)
}

impl Scrubbed {
    /// The next bytes to pass on, which may be none. After an error, what is held back is never sent.
    fn step(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if let Some(decoder) = self.decoder.as_mut().filter(|_| !self.undecoded.is_empty()) {
            let input = self
                .undecoded
                .split_to(self.undecoded.len().min(COMPRESSED_STEP));
            return Poll::Ready(Ok(Some(
                self.scrubber
                    .push(&self.needles, decoder.step(Some(&input))?),
            )));
        }
        let Some(source) = &mut self.source else {
            return Poll::Ready(Ok(None));
        };
        let frame = ready!(Pin::new(source).poll_frame(context))
            .transpose()
            .map_err(io::Error::other)?;
        Poll::Ready(Ok(Some(match frame.map(Frame::into_data) {
            Some(Ok(data)) if self.decoder.is_some() => {
                std::mem::replace(&mut self.undecoded, data)
            }
            Some(Ok(data)) => self.scrubber.push(&self.needles, data),
            Some(Err(frame)) => {
                self.trailers = frame
                    .trailers_ref()
                    .map(|it| scrub_headers(it, &self.needles));
                Bytes::new()
            }
            None => {
                let last = self.decoder.as_mut().map(|it| it.step(None)).transpose()?;
                self.source = None;
                let last = self.scrubber.push(&self.needles, last.unwrap_or_default());
                [last, self.scrubber.finish(&self.needles)].concat().into()
            }
        })))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Own(text) => Poll::Ready(text.take().map(|it| Ok(Frame::data(it)))),
            Self::Whole(body) => Pin::new(body).poll_frame(context).map_err(io::Error::other),
            Self::Scrubbed(body) => loop {
                match ready!(body.step(context)) {
                    Ok(Some(bytes)) if bytes.is_empty() => {}
                    Ok(Some(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                    Ok(None) => {
                        return Poll::Ready(body.trailers.take().map(|it| Ok(Frame::trailers(it))));
                    }
                    Err(error) => {
                        (body.source, body.decoder, body.trailers) = (None, None, None);
                        return Poll::Ready(Some(Err(error)));
                    }
                }
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(text) => text.is_none(),
            Self::Whole(body) => body.is_end_stream(),
            Self::Scrubbed(body) => {
                body.source.is_none() && body.trailers.is_none() && body.scrubber.is_empty()
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(text) => SizeHint::with_exact(text.as_ref().map_or(0, Bytes::len) as u64),
            Self::Whole(body) => body.size_hint(),
            Self::Scrubbed(_) => SizeHint::default(),
        }
    }
}
