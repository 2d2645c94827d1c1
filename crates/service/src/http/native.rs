//! `/v1/run`, whole or as a stream of JSON lines.

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::intake::Place;
use super::problem::Problem;
use super::server::{Server, Shared};
use crate::request::{Reply, Request};
use crate::task::{Chunk, Done, Error};

pub async fn run(State(server): Shared, body: Body) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body).await?;
    let done = server.run(request.into_task()?, None).await?;
    server.intake.reply(Reply::from(done), place)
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

    fn line(&self) -> serde_json::Result<Bytes> {
        serde_json::to_string(self).map(|line| (line + "\n").into())
    }
}

fn last_line(server: &Server, done: Result<Done, Error>, place: Place) -> Result<Bytes, Problem> {
    server
        .intake
        .line(Event::Result(Box::new(done?.into())), place)
}

pub async fn stream(State(server): Shared, body: Body) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body).await?;
    let task = request.into_task()?;
    let (live, mut printed) = mpsc::unbounded_channel();
    // The job goes on while its client is slow to read, and ends if the client leaves.
    let mut job = JoinSet::new();
    job.spawn(async move { last_line(&server, server.run(task, Some(live)).await, place) });
    let lost = || Problem::from(Error::Failed("the job was lost".into()));
    let last = async move {
        job.join_next()
            .await
            .and_then(Result::ok)
            .ok_or_else(lost)?
    };
    let first = printed.recv().await;
    let kind = [(header::CONTENT_TYPE, "application/x-ndjson")];
    if first.is_none() {
        // A fault in the request still gets its status.
        return Ok((kind, last.await?).into_response());
    }
    let chunks = stream::iter(first).chain(stream::poll_fn(move |waker| printed.poll_recv(waker)));
    let last =
        last.map(|last| last.or_else(|Problem { message, .. }| Event::Error { message }.line()));
    let lines = chunks
        .map(|chunk| Event::of(chunk).line())
        .chain(last.into_stream());
    Ok((kind, Body::from_stream(lines)).into_response())
}
