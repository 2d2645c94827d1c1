//! A sandbox's files, as raw bytes.

use std::num::NonZeroU32;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;

use super::named::Named;
use crate::http::call::{Options, download};
use crate::http::intake;
use crate::http::problem::Problem;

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
    let (entries, _held) = sandbox.files.list(&asked.path, depth).await?;
    place.reply(entries)
}

pub async fn read(
    Named {
        call,
        sandbox,
        name,
    }: Named,
) -> Result<Response, Problem> {
    download(sandbox, call.admit()?, &name).await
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
