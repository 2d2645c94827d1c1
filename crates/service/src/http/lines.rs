//! Replies that are streams of JSON lines.

use std::pin::pin;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

use super::intake::Place;
use super::problem::Problem;
use crate::engine::Live;
use crate::request::Reply;
use crate::sandboxes::Kind;
use crate::task::{Chunk, Done, Error};

pub const CONTENT_TYPE: &str = "application/x-ndjson";

/// One line of a stream. The last is a `result` or an `error`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Event<End> {
    Stdout {
        text: String,
    },
    Stderr {
        text: String,
    },
    Result(End),
    Error {
        message: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        code: Option<Kind>,
    },
}

impl Event<()> {
    pub fn of(Chunk { is_error, text }: Chunk) -> Self {
        if is_error {
            Self::Stderr { text }
        } else {
            Self::Stdout { text }
        }
    }
}

/// A problem is the last line.
pub fn respond(lines: impl Stream<Item = Result<Bytes, Problem>> + Send + 'static) -> Response {
    let explain = |Problem { message, code, .. }| {
        serde_json::to_string(&Event::<()>::Error { message, code })
            .map(|line| (line + "\n").into())
    };
    let all = stream::unfold(Some(lines.boxed()), move |lines| async move {
        let mut lines = lines?;
        let line = lines.next().await?;
        let rest = line.is_ok().then_some(lines);
        Some((line.or_else(explain), rest))
    });
    (
        [(header::CONTENT_TYPE, CONTENT_TYPE)],
        Body::from_stream(all),
    )
        .into_response()
}

/// Each line in it is counted against the server's bytes until it has been sent.
type Lines = UnboundedSender<Result<Bytes, Problem>>;

/// The job goes on while its client is slow to read, for as long as there is room for its lines.
async fn write_lines<Job: Future<Output = Result<Done, Problem>>>(
    start: impl FnOnce(Live) -> Job,
    place: &Arc<Place>,
    lines: &Lines,
) -> Result<Bytes, Problem> {
    let (live, mut printed) = mpsc::unbounded_channel();
    let mut job = pin!(start(live));
    let pass_on = |chunk| {
        place
            .piece(Event::of(chunk))
            .map(|line| drop(lines.send(Ok(line))))
    };
    let done = loop {
        tokio::select! {
            done = &mut job => break done?,
            Some(chunk) = printed.recv() => pass_on(chunk)?,
        }
    };
    std::iter::from_fn(|| printed.try_recv().ok()).try_for_each(pass_on)?;
    place.last_line(Event::Result(Reply::from(done)))
}

pub async fn of_a_job<Job: Future<Output = Result<Done, Problem>> + Send>(
    place: Arc<Place>,
    start: impl FnOnce(Live) -> Job + Send + 'static,
) -> Result<Response, Problem> {
    let (sender, mut lines) = mpsc::unbounded_channel();
    let (mut job, its_place) = (JoinSet::new(), place.clone());
    job.spawn(async move {
        sender
            .send(write_lines(start, &its_place, &sender).await)
            .is_ok()
    });
    // A fault in the request still gets its status.
    let first = (lines.recv().await).ok_or_else(|| Error::Failed("the job was lost".into()))??;
    let rest = stream::poll_fn(move |waker| {
        // The job ends, and the place is free, when the client leaves.
        let _ = (&job, &place);
        lines.poll_recv(waker)
    });
    Ok(respond(stream::iter([Ok(first)]).chain(rest)))
}
