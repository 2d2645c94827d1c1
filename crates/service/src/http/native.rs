//! `/v1/run`, whole or as a stream of JSON lines.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;

use super::{Problem, Shared};
use crate::request::{Reply, Request};
use crate::task::{Chunk, Error};

pub async fn run(State(server): Shared, body: Body) -> Result<Json<Reply>, Problem> {
    let (request, _place) = server.intake.read::<Request>(body).await?;
    Ok(Json(server.run(request.into_task()?, None).await?.into()))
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

impl From<Chunk> for Event {
    fn from(Chunk { is_error, text }: Chunk) -> Self {
        if is_error {
            Self::Stderr { text }
        } else {
            Self::Stdout { text }
        }
    }
}

pub async fn stream(State(server): Shared, body: Body) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body).await?;
    let task = request.into_task()?;
    let (live, printed) = mpsc::unbounded_channel();
    // The job lives in the response, and so ends if the client leaves.
    let job = Box::pin(async move { (server.run(task, Some(live)).await, place).0 });
    let mut events = Box::pin(stream::unfold(
        (Some(job), None, printed),
        async |(mut job, mut ended, mut printed)| {
            if let Some(running) = &mut job {
                tokio::select! {
                    Some(chunk) = printed.recv() => return Some((Ok(chunk.into()), (job, ended, printed))),
                    done = running => ended = Some(done),
                }
            }
            let event: Result<Event, Error> = match printed.try_recv() {
                Ok(chunk) => Ok(chunk.into()),
                Err(_) => ended
                    .take()?
                    .map(|done| Event::Result(Box::new(done.into()))),
            };
            Some((event, (None, ended, printed)))
        },
    ));
    // A fault in the request still gets its status.
    let first = events.next().await.transpose()?;
    let rest = events.map(|event| {
        event.unwrap_or_else(|error| Event::Error {
            message: error.to_string(),
        })
    });
    let lines = stream::iter(first)
        .chain(rest)
        .map(|event| serde_json::to_string(&event).map(|line| line + "\n"));
    Ok((
        [(header::CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(lines),
    )
        .into_response())
}
