//! `/v1/run`, whole or as a stream of JSON lines.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;

use super::lines;
use super::problem::Problem;
use super::record::Recorded;
use super::server::Shared;
use crate::request::{Reply, Request};

pub async fn run(
    State(server): Shared,
    Extension(record): Recorded,
    body: Body,
) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body, &record.client).await?;
    let done = server.run(request.into_task()?, None, &record).await?;
    place.reply(Reply::from(done))
}

pub async fn stream(
    State(server): Shared,
    Extension(record): Recorded,
    body: Body,
) -> Result<Response, Problem> {
    let (request, place) = server.intake.read::<Request>(body, &record.client).await?;
    let task = request.into_task()?;
    let start = async move |live| Ok(server.run(task, Some(live), &record).await?);
    lines::of_a_job(place, start).await
}
