//! Bounds what requests can make the server hold. A request is counted before its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use fumehood_policy::Size;
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_BYTES_IN_ALL: usize = 1 << 30;
/// Parsed, a value of two bytes takes many more.
const MAX_VALUES: usize = 100_000;
const BYTES_OF_A_VALUE: usize = 128;
/// A reply this small is never turned away.
const SMALL_REPLY_BYTES: usize = 256 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(120);

pub struct Intake {
    backlog: usize,
    places: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// Held until the reply has been written.
pub struct Place {
    _place: OwnedSemaphorePermit,
    bytes: OwnedSemaphorePermit,
}

fn full() -> Problem {
    Problem::new(
        StatusCode::TOO_MANY_REQUESTS,
        "the queue is full: try again, or raise --backlog",
    )
}

fn too_large() -> Problem {
    let most = Size::Bytes(MAX_BODY_BYTES as u64);
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("a request's body holds at most {most}"),
    )
}

fn malformed(why: impl std::fmt::Display) -> Problem {
    // The parser quotes what it could not use.
    Problem::new(
        StatusCode::BAD_REQUEST,
        why.to_string().chars().take(1000).collect::<String>(),
    )
}

/// About how many there are, by the commas outside strings.
fn count_values(json: &str) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

struct Unsent {
    json: Vec<u8>,
    _place: Place,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

impl Intake {
    /// One line of JSON, which keeps the request's place for as long as a slow client leaves it unread.
    pub fn line(&self, reply: impl Serialize, mut place: Place) -> Result<Bytes, Problem> {
        let failed = |error: serde_json::Error| {
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
        };
        let mut json = serde_json::to_vec(&reply).map_err(failed)?;
        json.push(b'\n');
        place
            .bytes
            .merge(self.room_for(json.len().saturating_sub(SMALL_REPLY_BYTES))?);
        Ok(Bytes::from_owner(Unsent {
            json,
            _place: place,
        }))
    }

    pub fn reply(&self, reply: impl Serialize, place: Place) -> Result<Response, Problem> {
        Ok((
            [(header::CONTENT_TYPE, "application/json")],
            self.line(reply, place)?,
        )
            .into_response())
    }

    pub fn new(backlog: usize) -> Self {
        let backlog = backlog.min(Semaphore::MAX_PERMITS);
        Self {
            backlog,
            places: Arc::new(Semaphore::new(backlog)),
            bytes: Arc::new(Semaphore::new(MAX_BYTES_IN_ALL)),
        }
    }

    pub fn admitted(&self) -> usize {
        self.backlog - self.places.available_permits()
    }

    pub fn admit(&self) -> Result<Place, Problem> {
        Ok(Place {
            _place: self
                .places
                .clone()
                .try_acquire_owned()
                .map_err(|_| full())?,
            bytes: self.room_for(0)?,
        })
    }

    fn room_for(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let bytes = u32::try_from(bytes).map_err(|_| too_large())?;
        self.bytes
            .clone()
            .try_acquire_many_owned(bytes)
            .map_err(|_| full())
    }

    /// The content type is not looked at, since some clients send none.
    pub async fn read<T: DeserializeOwned>(&self, body: Body) -> Result<(T, Place), Problem> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let mut place = self.admit()?;
        let late = |_| {
            Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the request's body took too long",
            )
        };
        let bytes = tokio::time::timeout(BODY_PATIENCE, self.collect(body, &mut place))
            .await
            .map_err(late)??;
        let (text, _, is_broken) = encoding_rs::UTF_8.decode(&bytes);
        if is_broken {
            return Err(malformed("the body is not UTF-8"));
        }
        let values = count_values(&text);
        if values > MAX_VALUES {
            return Err(malformed(format_args!(
                "a request holds at most {MAX_VALUES} values"
            )));
        }
        place.bytes.merge(self.room_for(values * BYTES_OF_A_VALUE)?);
        let mut parser = serde_json::Deserializer::from_str(&text);
        let value = serde_path_to_error::deserialize(&mut parser).map_err(malformed)?;
        parser.end().map(|()| (value, place)).map_err(malformed)
    }

    async fn collect(&self, body: Body, place: &mut Place) -> Result<Vec<u8>, Problem> {
        let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(piece) = pieces.next().await.transpose().map_err(malformed)? {
            if bytes.len() + piece.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            place.bytes.merge(self.room_for(piece.len())?);
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}
