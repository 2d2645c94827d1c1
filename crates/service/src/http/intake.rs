//! Bounds what requests can make the server hold. A request is counted before its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use fumehood_policy::Size;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::activity::LAST_PATIENCE;
use super::problem::Problem;
use crate::budget::{Account, Budget, Held};
use crate::json::mend_surrogates;
use crate::sandboxes::{Fault, Kind};
use crate::stop::Stop;
use crate::task::Client;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_BYTES_IN_ALL: usize = 1 << 30;
/// Parsed, a value of two bytes takes many more.
const MAX_VALUES: usize = 100_000;
const BYTES_OF_A_VALUE: usize = 128;
/// A reply this small is never turned away.
const SMALL_REPLY_BYTES: usize = 256 << 10;
/// What a line of a stream takes, beside its text.
const BYTES_OF_A_PIECE: usize = 256;
const BODY_PATIENCE: Duration = Duration::from_secs(120);

pub struct Intake {
    pub places: Arc<Budget>,
    pub bytes: Arc<Budget>,
    pub stop: Stop,
}

/// Held until the reply has been written.
pub struct Place {
    client: String,
    budget: Arc<Budget>,
    _place: Held,
    request_bytes: Held,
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

fn too_slow() -> Problem {
    Problem::new(
        StatusCode::REQUEST_TIMEOUT,
        "the request's body took too long",
    )
}

pub fn malformed(why: impl std::fmt::Display) -> Problem {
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
    _bytes: Held,
    _place: Arc<Place>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// A part of a reply that another server has made. It is counted as this server's own would be.
pub struct Relayed {
    bytes: Vec<u8>,
    held: Held,
}

impl AsRef<[u8]> for Relayed {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Relayed {
    pub fn new(account: &Account) -> Self {
        let (bytes, held) = (Vec::new(), account.open());
        Self { bytes, held }
    }

    fn count(&mut self, total: usize) -> Result<(), Problem> {
        let counted = total.saturating_sub(SMALL_REPLY_BYTES);
        (self.held.grow(counted.saturating_sub(self.held.amount()))).ok_or_else(full)
    }

    pub fn extend(&mut self, more: &[u8]) -> Result<(), Problem> {
        self.count(self.bytes.len() + more.len())?;
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Also returns what counts the parsed value. `None` if it is not such JSON.
    pub fn parse<T: DeserializeOwned>(mut self) -> Result<Option<(T, Held)>, Problem> {
        let values = str::from_utf8(&self.bytes).map_or(0, count_values);
        self.count(2 * self.bytes.len() + values * BYTES_OF_A_VALUE)?;
        Ok(serde_json::from_slice(&self.bytes)
            .ok()
            .map(|it| (it, self.held)))
    }
}

impl Place {
    /// One line of JSON, which keeps the request's place for as long as a slow client leaves it unread.
    fn line(
        self: &Arc<Self>,
        value: impl Serialize,
        cost: fn(usize) -> usize,
    ) -> Result<Bytes, Problem> {
        let failed = |error: serde_json::Error| {
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
        };
        let mut json = serde_json::to_vec(&value).map_err(failed)?;
        json.push(b'\n');
        json.shrink_to_fit();
        let bytes = self
            .budget
            .take(&self.client, cost(json.len()))
            .ok_or_else(full)?;
        Ok(Bytes::from_owner(Unsent {
            json,
            _bytes: bytes,
            _place: self.clone(),
        }))
    }

    pub fn piece(self: &Arc<Self>, event: impl Serialize) -> Result<Bytes, Problem> {
        self.line(event, |length| length + BYTES_OF_A_PIECE)
    }

    pub fn last_line(self: &Arc<Self>, reply: impl Serialize) -> Result<Bytes, Problem> {
        self.line(reply, |length| length.saturating_sub(SMALL_REPLY_BYTES))
    }

    pub fn reply(self: Arc<Self>, reply: impl Serialize) -> Result<Response, Problem> {
        Ok((
            [(header::CONTENT_TYPE, "application/json")],
            self.last_line(reply)?,
        )
            .into_response())
    }

    pub fn parse<T: DeserializeOwned>(&mut self, json: &[u8]) -> Result<T, Problem> {
        let (text, _, is_broken) = encoding_rs::UTF_8.decode(json);
        if is_broken {
            return Err(malformed("the body is not UTF-8"));
        }
        // The parser would take its items for the fields, in order.
        if text.trim_start().starts_with('[') {
            return Err(malformed("the body is an array, and not an object"));
        }
        let values = count_values(&text);
        if values > MAX_VALUES {
            return Err(malformed(format_args!(
                "a request holds at most {MAX_VALUES} values"
            )));
        }
        self.grow(values * BYTES_OF_A_VALUE)?;
        let text = mend_surrogates(&text);
        let mut parser = serde_json::Deserializer::from_str(&text);
        let value = serde_path_to_error::deserialize(&mut parser).map_err(malformed)?;
        parser.end().map(|()| value).map_err(malformed)
    }

    fn grow(&mut self, bytes: usize) -> Result<(), Problem> {
        self.request_bytes.grow(bytes).ok_or_else(full)
    }
}

impl Intake {
    /// For a stream that may never end, and so must not hold up a server that is stopping.
    pub fn until_stopped<S, E>(&self, lines: S) -> impl Stream<Item = Result<Bytes, E>> + use<S, E>
    where
        S: Stream<Item = Result<Bytes, E>>,
        E: From<Fault>,
    {
        let start = (Box::pin(lines), self.stop.clone());
        stream::unfold(Some(start), async |state| {
            let (mut lines, stop) = state?;
            tokio::select! {
                line = lines.next() => Some((line?, Some((lines, stop)))),
                () = stop.clone().asked() => {
                    Some((Err(Kind::Unavailable.because("the service is stopping").into()), None))
                }
            }
        })
    }

    pub fn new(backlog: usize, stop: Stop) -> Self {
        Self {
            places: Budget::new(backlog),
            bytes: Budget::new(MAX_BYTES_IN_ALL),
            stop,
        }
    }

    pub fn admit(&self, client: &Client) -> Result<Place, Problem> {
        Ok(Place {
            client: client.name.clone(),
            budget: self.bytes.clone(),
            _place: self.places.take(&client.name, 1).ok_or_else(full)?,
            request_bytes: self.bytes.take(&client.name, 0).ok_or_else(full)?,
        })
    }

    pub async fn read_bytes(
        &self,
        body: Body,
        client: &Client,
    ) -> Result<(Vec<u8>, Place), Problem> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let mut place = self.admit(client)?;
        let late = tokio::time::timeout(BODY_PATIENCE, async {
            self.stop.clone().asked().await;
            tokio::time::sleep(LAST_PATIENCE).await;
        });
        tokio::select! {
            bytes = collect(body, &mut place) => Ok((bytes?, place)),
            _ = late => Err(too_slow()),
        }
    }

    /// The content type is not looked at, since some clients send none.
    pub async fn read<T: DeserializeOwned>(
        &self,
        body: Body,
        client: &Client,
    ) -> Result<(T, Arc<Place>), Problem> {
        let (bytes, mut place) = self.read_bytes(body, client).await?;
        Ok((place.parse(&bytes)?, place.into()))
    }
}

/// A body of any size, piece by piece. It fails if the client leaves, or is silent for long.
pub fn pieces(body: Body) -> impl Stream<Item = Result<Bytes, Fault>> + Send {
    stream::try_unfold(
        body.into_data_stream(),
        async |mut pieces| match tokio::time::timeout(BODY_PATIENCE, pieces.next()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(piece))) => Ok(Some((piece, pieces))),
            Ok(Some(Err(_))) | Err(_) => {
                Err(Kind::Invalid.because("the request's body was cut short"))
            }
        },
    )
}

async fn collect(body: Body, place: &mut Place) -> Result<Vec<u8>, Problem> {
    let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(piece) = pieces.next().await.transpose().map_err(malformed)? {
        if bytes.len() + piece.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        place.grow(piece.len())?;
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relayed_list_is_counted_as_it_comes_and_before_it_is_parsed() {
        const CAPACITY: usize = 1 << 20;
        let budget = Budget::new(CAPACITY);
        let list_of = |count| {
            let mut relayed = Relayed::new(&budget.account("a"));
            let json = format!("[{}0]", "0,".repeat(count));
            (json.as_bytes().chunks(4096)).try_for_each(|it| relayed.extend(it))?;
            assert!(relayed.bytes.len() <= CAPACITY + SMALL_REPLY_BYTES);
            relayed.parse::<Vec<u8>>()
        };
        for count in [10 * CAPACITY / 2, 10 * CAPACITY / BYTES_OF_A_VALUE] {
            assert!(list_of(count).is_err() && budget.in_use() == 0);
        }
        let (list, _held) = list_of(5000).ok().flatten().unwrap();
        assert!(list.len() == 5001 && budget.in_use() > 0);
    }
}
