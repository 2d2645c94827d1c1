//! A process's standard input, or what is typed at its terminal.

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;

use super::access::Guest;
use super::connect::{self, Messages};
use super::process::{Selection, Selector, has_a_terminal};
use crate::http::call::Call;
use crate::http::intake::malformed;
use crate::http::problem::Problem;
use crate::sandboxes::{Kind, Process};

/// In base64.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Data {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
struct SendInput {
    process: Selector,
    input: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Start(Selection),
    Data { input: Data },
    Keepalive {},
}

async fn write(process: &Process, data: Data) -> Result<(), Problem> {
    let encoded = match (data, has_a_terminal(process)) {
        (Data::Stdin(text), false) | (Data::Pty(text), true) => text,
        (_, true) => return Err(malformed("the process has a terminal: send input to that")),
        (_, false) => return Err(malformed("the process has no terminal")),
    };
    Ok(process
        .write(&STANDARD.decode(encoded).map_err(malformed)?)
        .await?)
}

/// A process that does not read must not hold up a server that is stopping.
async fn unless_stopped(
    call: &Call,
    writing: impl Future<Output = Result<(), Problem>>,
) -> Result<(), Problem> {
    tokio::select! {
        written = writing => written,
        () = call.intake.stop.clone().asked() => Err(Kind::Unavailable.because("the service is stopping").into()),
    }
}

pub async fn send(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (SendInput { process, input }, place) = call.read(body).await?;
    unless_stopped(&call, write(&*process.find(&sandbox)?, input)).await?;
    place.reply(json!({}))
}

pub async fn stream(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let _place = call.admit()?;
    let (mut messages, mut process) = (Messages::of(&call, body), None);
    let writing = async {
        while let Some((event, _held)) = messages.next().await? {
            match (event, &process) {
                (Event::Start(selection), _) => process = Some(selection.process.find(&sandbox)?),
                (Event::Data { input }, Some(process)) => write(process, input).await?,
                (Event::Data { .. }, None) => return Err(malformed("input came before the start")),
                (Event::Keepalive {}, _) => {}
            }
        }
        Ok(())
    };
    // After a status of failure, the server reads on until a client that is still sending has seen it.
    unless_stopped(&call, writing).await?;
    Ok(connect::respond(Ok(stream::iter([Ok(connect::frame(
        json!({}),
    ))]))))
}

pub async fn close(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Selection { process }, place) = call.read(body).await?;
    process.find(&sandbox)?.close_input()?;
    place.reply(json!({}))
}
