//! Streams of the Connect protocol, in JSON. A frame is a byte of flags, a length of four, and a message.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::access::text;
use super::surface::{rpc_error, unsupported};
use crate::budget::{Account, Held};
use crate::http::call::Call;
use crate::http::endless::call_timeout;
use crate::http::intake::{self, Place, malformed};
use crate::http::problem::Problem;
use crate::sandboxes::{Fault, Kind};

const CONTENT_TYPE: &str = "application/connect+json";
const HEAD_BYTES: usize = 5;
const END_OF_STREAM: u8 = 2;
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Proxies commonly close a connection after a minute of silence.
const MOST_SECONDS_OF_SILENCE: u64 = 50;

fn frame_with(flags: u8, message: &Value) -> Bytes {
    let json = message.to_string();
    let length = u32::try_from(json.len()).unwrap_or(u32::MAX).to_be_bytes();
    [&[flags][..], &length, json.as_bytes()].concat().into()
}

pub fn frame(message: Value) -> Bytes {
    frame_with(0, &message)
}

/// The length of the message after it.
fn read_head([flags, length @ ..]: [u8; HEAD_BYTES]) -> Result<usize, Problem> {
    match (flags, usize::try_from(u32::from_be_bytes(length))) {
        (0, Ok(length @ ..=MAX_MESSAGE_BYTES)) => Ok(length),
        (0, _) => Err(malformed("a message holds at most 32 MiB")),
        _ => Err(unsupported("frames with flags, such as compressed ones")),
    }
}

/// For a request that has one message.
pub async fn read_one<T: DeserializeOwned>(
    call: &Call,
    body: Body,
) -> Result<(T, Arc<Place>), Problem> {
    let (bytes, mut place) = call.intake.read_bytes(body, call.record.payer()).await?;
    match bytes.split_first_chunk() {
        Some((head, json)) if read_head(*head)? == json.len() => {
            Ok((place.parse(json)?, place.into()))
        }
        _ => Err(malformed("the body is not one frame")),
    }
}

/// A request that has any number.
pub struct Messages {
    pieces: BoxStream<'static, Result<Bytes, Fault>>,
    unread: Bytes,
    account: Account,
}

impl Messages {
    pub fn of(call: &Call, body: Body) -> Self {
        Self {
            pieces: intake::pieces(body).fuse().boxed(),
            unread: Bytes::new(),
            account: call.intake.bytes.account(&call.record.payer().name),
        }
    }

    /// There are fewer only at the body's end.
    async fn take(&mut self, count: usize, held: &mut Held) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            if self.unread.is_empty() {
                let Some(piece) = self.pieces.next().await else {
                    break;
                };
                self.unread = piece?;
            }
            let piece = self
                .unread
                .split_to(self.unread.len().min(count - bytes.len()));
            held.grow(piece.len()).ok_or_else(|| {
                Kind::Full.because("the server holds too many requests: try again")
            })?;
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    /// Also returns what counts the message against the server's memory.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<(T, Held)>, Problem> {
        let (mut held, cut_short) = (self.account.open(), || malformed("a frame was cut short"));
        let head = self.take(HEAD_BYTES, &mut held).await?;
        if head.is_empty() {
            return Ok(None);
        }
        let length = read_head(head.try_into().map_err(|_| cut_short())?)?;
        let json = self.take(length, &mut held).await?;
        if json.len() < length {
            return Err(cut_short());
        }
        Ok(Some((
            serde_json::from_slice(&json).map_err(malformed)?,
            held,
        )))
    }
}

/// How long the client gives the whole call.
pub fn timeout(headers: &HeaderMap) -> Result<Option<Duration>, Problem> {
    call_timeout(headers).map_err(|_| malformed("connect-timeout-ms is no number"))
}

pub fn timed_out(why: &str) -> Problem {
    Problem::new(StatusCode::GATEWAY_TIMEOUT, why)
}

/// Puts `ping` in each long silence.
pub fn kept_alive<S>(
    items: S,
    headers: &HeaderMap,
    ping: Bytes,
) -> impl Stream<Item = S::Item> + use<S>
where
    S: Stream<Item = Result<Bytes, Problem>>,
{
    let asked = text(headers, "keepalive-ping-interval").and_then(|it| it.parse().ok());
    let silence = Duration::from_secs(asked.unwrap_or(u64::MAX).clamp(1, MOST_SECONDS_OF_SILENCE));
    stream::unfold(
        (Box::pin(items), ping),
        move |(mut items, ping)| async move {
            let item = tokio::time::timeout(silence, items.next()).await;
            Some((
                item.unwrap_or_else(|_| Some(Ok(ping.clone())))?,
                (items, ping),
            ))
        },
    )
}

/// A problem is told in the last frame, even one that comes before any other.
pub fn respond<S>(frames: Result<S, Problem>) -> Response
where
    S: Stream<Item = Result<Bytes, Problem>> + Send + 'static,
{
    let frames = frames.map_or_else(|problem| stream::iter([Err(problem)]).boxed(), S::boxed);
    let all = stream::unfold(Some(frames), async |frames| {
        let mut frames = frames?;
        let last = match frames.next().await {
            Some(Ok(frame)) => return Some((frame, Some(frames))),
            Some(Err(problem)) => json!({ "error": rpc_error(&problem) }),
            None => json!({}),
        };
        Some((frame_with(END_OF_STREAM, &last), None))
    });
    let body = Body::from_stream(all.map(Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response()
}
