//! Bounds what requests can make the server hold. A request is counted before its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use fumehood_policy::Size;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Problem;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_BYTES_IN_ALL: usize = 1 << 30;
const BODY_PATIENCE: Duration = Duration::from_secs(120);

pub struct Intake {
    backlog: usize,
    places: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

/// Held until the request is answered.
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

impl Intake {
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
