//! A sandbox's files, as raw bytes.

use std::num::NonZeroU32;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::named::Named;
use crate::http::call::{Options, holding};
use crate::http::intake;
use crate::http::problem::Problem;

pub const CONTENT_TYPE: &str = "application/octet-stream";

#[derive(Deserialize)]
pub struct Listing {
    #[serde(default)]
    path: String,
    depth: Option<NonZeroU32>,
}

pub async fn list(
    Named { call, sandbox, .. }: Named,
    Options(asked): Options<Listing>,
) -> Result<Response, Problem> {
    let (place, depth) = (call.admit()?, asked.depth.map_or(1, NonZeroU32::get));
    place.reply(sandbox.files.list(&asked.path, depth).await?)
}

pub async fn read(
    Named {
        call,
        sandbox,
        name,
    }: Named,
) -> Result<Response, Problem> {
    let place = call.admit()?;
    let (entry, bytes) = sandbox.files.read(&name).await?;
    // A browser must not take what a sandbox wrote for one of this server's pages.
    let headers = [
        (header::CONTENT_TYPE, CONTENT_TYPE.into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CONTENT_LENGTH, entry.size.to_string()),
    ];
    Ok((headers, Body::from_stream(holding(sandbox, place, bytes))).into_response())
}

pub async fn write(
    Named {
        call,
        sandbox,
        name,
    }: Named,
    body: Body,
) -> Result<Response, Problem> {
    let place = call.admit()?;
    place.reply(sandbox.files.write(&name, intake::pieces(body)).await?)
}

pub async fn remove(
    Named {
        call,
        sandbox,
        name,
    }: Named,
) -> Result<StatusCode, Problem> {
    let _place = call.admit()?;
    sandbox.files.remove(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
