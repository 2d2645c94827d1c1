//! Makes, extends, forks and ends sandboxes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::access::text;
use super::labels::{self, Labels, Repeat};
use super::listing;
use super::options::{NewSandbox, Others, end_after, refuse_any};
use super::surface::Surface;
use crate::http::call::Call;
use crate::http::intake::malformed;
use crate::http::problem::Problem;
use crate::sandboxes::{Expiry, Fault, InUse, Kind, Sandbox, Wish};

const MAX_FORKS: usize = 20;

/// The sandbox in the path. The caller made it, and through these routes.
pub struct Owned {
    call: Call,
    sandbox: InUse,
}

#[derive(Deserialize)]
struct Timeout {
    timeout: u32,
}

#[derive(Deserialize)]
struct Connection {
    timeout: Option<u32>,
    /// How to resume one that is paused, and none is.
    #[serde(rename = "memory")]
    _memory: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
struct Forks {
    timeout: Option<u32>,
    count: Option<usize>,
    #[serde(flatten)]
    others: Others,
}

fn labels_of(sandbox: &Sandbox) -> Result<Labels<'_>, Fault> {
    Labels::of(sandbox).ok_or_else(Fault::no_such_sandbox)
}

fn described(sandbox: &Sandbox) -> Result<Value, Fault> {
    Ok(listing::describe(sandbox, labels_of(sandbox)?))
}

impl<S: Send + Sync> FromRequestParts<S> for Owned {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let call = Call::from_request_parts(parts, state).await?;
        let Path(id) = Path::<String>::from_request_parts(parts, state)
            .await
            .map_err(malformed)?;
        let sandbox = call.registry.get(&call.record.client, &id)?;
        labels_of(&sandbox)?;
        Ok(Self { call, sandbox })
    }
}

/// What an earlier request with the same key made, if that is still there.
fn made_before(call: &Call, repeat: &Repeat<'_>) -> Result<Option<Arc<Sandbox>>, Fault> {
    for sandbox in call.registry.list(&call.record.client) {
        match Labels::of(&sandbox).and_then(Labels::repeat) {
            Some(first) if first.key == repeat.key && first.digest == repeat.digest => {
                return Ok(Some(sandbox));
            }
            Some(first) if first.key == repeat.key => {
                return Err(
                    Kind::AlreadyExists.because("the idempotency key was used for another request")
                );
            }
            _ => {}
        }
    }
    Ok(None)
}

pub async fn create(call: Call, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let client = &call.record.client;
    let (bytes, mut place) = call.intake.read_bytes(body, client).await?;
    let request: NewSandbox = place.parse(&bytes)?;
    let digest = &hex::encode(Sha256::digest(&bytes));
    let repeat = text(&headers, "idempotency-key").map(|key| Repeat { key, digest });
    let sandbox = match repeat
        .as_ref()
        .map(|it| made_before(&call, it))
        .transpose()?
        .flatten()
    {
        Some(sandbox) => sandbox,
        None => {
            let wish = request.into_wish(&call.registry, repeat)?;
            call.registry.create(client, wish).await?.sandbox()
        }
    };
    let reply = Arc::new(place).reply(described(&sandbox)?)?;
    Ok((StatusCode::CREATED, reply).into_response())
}

pub async fn describe(Owned { call, sandbox }: Owned) -> Result<Response, Problem> {
    call.admit()?.reply(described(&sandbox)?)
}

/// It never shortens the sandbox's life.
pub async fn connect(Owned { call, sandbox }: Owned, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<Connection>(body).await?;
    refuse_any(&request.others)?;
    let end = end_after(&call.registry, request.timeout);
    if sandbox.end().is_some_and(|it| it < end) {
        call.registry.set_expiry(&sandbox, Expiry::At(end)).await?;
    }
    place.reply(described(&sandbox)?)
}

pub async fn set_timeout(
    Owned { call, sandbox }: Owned,
    body: Body,
) -> Result<StatusCode, Problem> {
    let (Timeout { timeout }, _place) = call.read(body).await?;
    let end = end_after(&call.registry, Some(timeout));
    call.registry.set_expiry(&sandbox, Expiry::At(end)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// It takes no place, so that a client can make room on a server that is full.
pub async fn kill(Owned { call, sandbox }: Owned) -> Result<StatusCode, Problem> {
    call.registry.remove(&sandbox.lease.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Each fork succeeds or fails by itself.
pub async fn fork(Owned { call, sandbox }: Owned, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<Forks>(body).await?;
    refuse_any(&request.others)?;
    let count @ 1..=MAX_FORKS = request.count.unwrap_or(1) else {
        return Err(malformed(format_args!("count is from 1 to {MAX_FORKS}")));
    };
    let (parent, mut forks) = (labels_of(&sandbox)?, Vec::new());
    for _ in 0..count {
        let wish = Wish {
            from: Some(sandbox.clone()),
            expiry: Some(Expiry::At(end_after(&call.registry, request.timeout))),
            labels: labels::new(parent.template(), parent.metadata(), None).map_err(Fault::from)?,
            ..Wish::default()
        };
        let made = call.registry.create(&call.record.client, wish).await;
        forks.push(match made.and_then(|it| described(&it)) {
            Ok(fork) => json!({ "sandbox": fork }),
            Err(fault) => json!({ "error": Surface::Control.error(&fault.into()) }),
        });
    }
    Ok((StatusCode::CREATED, place.reply(forks)?).into_response())
}
