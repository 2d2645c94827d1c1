//! One HTTP request and its response, as a front end and a sandbox's worker pass them over NATS.
//!
//! The front end asks and the worker answers, so nothing piles up at either. NATS may lose any message. An ask
//! can be repeated with no further effect, and goes to a name that no later worker has. So a request is
//! performed at most once.

use std::time::Duration;

use async_nats::Client;
use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::task;

/// How long a worker lets an ask wait, before it answers that there is nothing yet.
pub const WAIT: Duration = Duration::from_secs(1);
/// A worker drops an exchange that has had no ask for this long, and opens none that was sent so long ago.
pub const LEASE: Duration = Duration::from_secs(10);
/// The longest that one ask is repeated.
pub const PATIENCE: Duration = Duration::from_secs(15);
const MOST_PIECE_BYTES: usize = 256 << 10;

/// Whom the front end has admitted. A worker's routes find it among the request's extensions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub request_id: String,
    pub client: task::Client,
    pub key: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Headers(Vec<(String, String)>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    pub method: String,
    pub uri: String,
    pub headers: Headers,
    pub caller: Caller,
}

#[derive(Serialize, Deserialize)]
pub struct Ask {
    pub exchange: String,
    pub step: Step,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// If the whole body is with it, it is the first read too. `uptime` is the worker's, as last heard.
    Open {
        head: Box<Head>,
        is_whole: bool,
        uptime: Duration,
    },
    /// The next piece of the request's body. They are numbered from 0, and an empty one is the last.
    Write(u64),
    Read(u64),
    Renew,
    Close,
    /// Whether the worker has the sandbox with this id.
    Has(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Told {
    Yes,
    NotYet,
    /// It has no such exchange, or sandbox.
    No,
    /// The next piece of the response.
    Piece {
        head: Option<(u16, Headers)>,
        end: Option<End>,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum End {
    Whole,
    Broken,
}

impl Headers {
    pub fn of(headers: &HeaderMap) -> Self {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        Self(
            headers
                .iter()
                .map(|(name, value)| (name.to_string(), text(value)))
                .collect(),
        )
    }

    pub fn into_map(self) -> HeaderMap {
        let parse = |(name, value): (String, String)| {
            Some((
                HeaderName::try_from(name).ok()?,
                HeaderValue::try_from(value).ok()?,
            ))
        };
        self.0.into_iter().filter_map(parse).collect()
    }
}

/// It leaves room in a message for a head.
pub fn piece_bytes(client: &Client) -> usize {
    (client.server_info().max_payload / 2).clamp(1, MOST_PIECE_BYTES)
}

/// A message is a line of JSON, and then bytes of a body.
pub fn encode(line: &impl Serialize, bytes: &[u8]) -> Bytes {
    let mut message = serde_json::to_vec(line).unwrap_or_default();
    message.push(b'\n');
    message.extend_from_slice(bytes);
    message.into()
}

pub fn decode<T: DeserializeOwned>(mut message: Bytes) -> Option<(T, Bytes)> {
    let line = message.split_to(memchr::memchr(b'\n', &message)? + 1);
    Some((serde_json::from_slice(&line).ok()?, message))
}
