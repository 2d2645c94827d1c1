//! `/v1/run`, whole or as a stream of JSON lines.

use std::pin::pin;
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;

use super::intake::Place;
use super::problem::Problem;
use super::record::{Record, Recorded};
use super::server::{Server, Shared};
use crate::request::{Reply, Request};
use crate::task::{Chunk, Error, Task};

pub async fn run(
    State(server): Shared,
    Extension(record): Recorded,
    body: Body,
) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body, &record.client).await?;
    let done = server.run(request.into_task()?, None, &record).await?;
    place.reply(Reply::from(done))
}

/// One line of a stream. The last is a `result` or an `error`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Event {
    Stdout { text: String },
    Stderr { text: String },
    Result(Box<Reply>),
    Error { message: String },
}

impl Event {
    fn of(Chunk { is_error, text }: Chunk) -> Self {
        if is_error {
            Self::Stderr { text }
        } else {
            Self::Stdout { text }
        }
    }
}

/// Each line in it is counted against the server's bytes until it has been sent.
type Lines = UnboundedSender<Result<Bytes, Problem>>;

/// The job goes on while its client is slow to read, for as long as there is room for its lines.
async fn write_lines(
    server: &Server,
    record: &Record,
    task: Task,
    place: &Arc<Place>,
    lines: &Lines,
) -> Result<Bytes, Problem> {
    let (live, mut printed) = mpsc::unbounded_channel();
    let mut job = pin!(server.run(task, Some(live), record));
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
    place.last_line(Event::Result(Box::new(done.into())))
}

pub async fn stream(
    State(server): Shared,
    Extension(record): Recorded,
    body: Body,
) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body, &record.client).await?;
    let task = request.into_task()?;
    let (sender, mut lines) = mpsc::unbounded_channel();
    let (mut job, its_place) = (JoinSet::new(), place.clone());
    job.spawn(async move {
        sender
            .send(write_lines(&server, &record, task, &its_place, &sender).await)
            .is_ok()
    });
    // A fault in the request still gets its status.
    let first = (lines.recv().await).ok_or_else(|| Error::Failed("the job was lost".into()))??;
    let rest = stream::poll_fn(move |waker| {
        // The job ends, and the place is free, when the client leaves.
        let _ = (&job, &place);
        lines.poll_recv(waker)
    });
    let explain = |Problem { message, .. }| {
        serde_json::to_string(&Event::Error { message }).map(|line| (line + "\n").into())
    };
    let all = stream::iter([Ok(first)])
        .chain(rest)
        .map(move |line| line.or_else(explain));
    Ok((
        [(header::CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(all),
    )
        .into_response())
}
