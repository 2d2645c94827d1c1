//! On a front end, finds the worker that each request is for.
//!
//! Only a worker can judge a sandbox's credential. So the front end first asks it whose sandbox that is,
//! and reads no body and takes no place until it knows.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::{Credential, USER_HEADER, refused, user_of};
use super::listing::Listing;
use super::surface::Surface;
use crate::http::call::Call;
use crate::http::intake::malformed;
use crate::http::problem::Problem;
use crate::http::relay::{Relay, fault_in};
use crate::sandboxes::{Fault, Kind};
use crate::task::Client;

/// Routes that only a worker has. After the first comes the path that the client asked for.
pub const OWNER: &str = "/e2b/owner";
pub const SANDBOXES: &str = "/e2b/sandboxes";
const MAX_VERDICT_BYTES: usize = 64 << 10;

/// A worker gives a list of these, which is empty if the credential opens none of its sandboxes.
type Verdict = Result<Owner, Fault>;

#[derive(Serialize, Deserialize)]
pub struct Owner {
    id: String,
    client: Client,
}

/// The worker's side.
pub async fn owner(call: Call, parts: Parts) -> Result<Json<Vec<Verdict>>, Problem> {
    let route = parts.uri.path().strip_prefix(OWNER).unwrap_or_default();
    let found = Credential::of(&parts, route)?
        .sandbox_in(&call.registry)
        .transpose();
    let verdict = found.map(|found| {
        found.map(|it| Owner {
            id: it.lease.id.reveal().into(),
            client: it.client(),
        })
    });
    Ok(Json(Vec::from_iter(verdict)))
}

fn question(parts: &Parts, method: Method, uri: &str) -> Result<Parts, Problem> {
    let mut question = parts.clone();
    (question.method, question.uri) = (method, uri.parse().map_err(malformed)?);
    Ok(question)
}

async fn owner_of(relay: &Relay<'_>, parts: &Parts) -> Result<Owner, Problem> {
    let asked = parts.uri.path_and_query().map_or("", |it| it.as_str());
    // The answer to a HEAD would have no body.
    let method = if parts.method == Method::POST {
        Method::POST
    } else {
        Method::GET
    };
    let question = question(parts, method, &format!("{OWNER}{asked}"))?;
    let verdicts = match Credential::of(parts, parts.uri.path())? {
        Credential::Signed { .. } => {
            serde_json::from_value(relay.gather(&question).await?.0.into())
        }
        Credential::Named { id, .. } => {
            let answer = relay
                .send(&relay.workers.of(id).await?, &question, Body::empty())
                .await?;
            let json = axum::body::to_bytes(answer.into_body(), MAX_VERDICT_BYTES).await;
            serde_json::from_slice(&json.map_err(fault_in)?)
        }
    };
    let verdicts: Vec<Verdict> =
        verdicts.map_err(|_| Kind::Failed.because("a worker's answer could not be read"))?;
    Ok(verdicts.into_iter().next().ok_or_else(refused)??)
}

async fn create(relay: &Relay<'_>, parts: &Parts, body: Body) -> Result<Response, Problem> {
    let (bytes, _place) = relay.intake.read_bytes(body, &relay.record.client).await?;
    if parts.headers.contains_key("idempotency-key") {
        let (made, _held) = relay
            .gather(&question(parts, Method::GET, SANDBOXES)?)
            .await?;
        if let Some(id) = made
            .iter()
            .find_map(|it| it.get("sandboxID").and_then(Value::as_str))
        {
            return Ok(relay
                .send(&relay.workers.of(id).await?, parts, bytes.into())
                .await?);
        }
    }
    relay.to_one_with_room(parts, bytes.into()).await
}

async fn list(relay: &Relay<'_>, parts: &Parts) -> Result<Response, Problem> {
    let Query(listing) = Query::<Listing>::try_from_uri(&parts.uri).map_err(malformed)?;
    let place = Arc::new(relay.intake.admit(&relay.record.client)?);
    let mut question = question(parts, Method::GET, SANDBOXES)?;
    question.headers.clear();
    let (all, _held) = relay.gather(&question).await?;
    listing.page(all, place)
}

pub async fn pass_on(
    relay: &Relay<'_>,
    surface: Surface,
    request: Request,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    if surface == Surface::Control {
        let id = parts
            .uri
            .path()
            .split('/')
            .skip_while(|it| *it != "sandboxes")
            .nth(1);
        return match id {
            Some(id) => relay.to_sandbox(id, &parts, body).await,
            None if parts.method == Method::POST => create(relay, &parts, body).await,
            None if parts.method == Method::GET => list(relay, &parts).await,
            None => Ok(StatusCode::METHOD_NOT_ALLOWED.into_response()),
        };
    }
    let Owner { id, client } = owner_of(relay, &parts).await?;
    let _ = relay.record.owner.set(client);
    if let Some(user) = user_of(&parts.headers)? {
        parts
            .headers
            .insert(USER_HEADER, HeaderValue::try_from(user).map_err(malformed)?);
    }
    relay.to_sandbox(&id, &parts, body).await
}
