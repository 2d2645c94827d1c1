//! On a front end, passes each request for a sandbox that lasts to the worker that has it.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, future};
use serde_json::Value;

use super::endless::is_endless;
use super::intake::{self, Intake, Place, Relayed};
use super::problem::Problem;
use super::record::Record;
use super::{lasting, lines};
use crate::budget::{Account, Held};
use crate::queue::{Caller, Worker, Workers};
use crate::sandboxes::{Fault, Kind};

/// The others stay here, and the token with them.
const FORWARDED_HEADERS: &[&str] = &[
    "content-type",
    "content-encoding",
    "connect-timeout-ms",
    "e2b-sandbox-id",
    "fumehood-user",
    "idempotency-key",
    "keepalive-ping-interval",
    "x-access-token",
];

pub struct Relay<'a> {
    pub workers: Workers,
    pub intake: &'a Intake,
    pub record: Arc<Record>,
}

impl Relay<'_> {
    pub async fn send(
        &self,
        worker: &Worker,
        parts: &Parts,
        body: Body,
    ) -> Result<Response, Fault> {
        let is_forwarded =
            |(name, _): &(&header::HeaderName, _)| FORWARDED_HEADERS.contains(&name.as_str());
        let headers = parts.headers.iter().filter(is_forwarded);
        let mut request = Request::new(body);
        *request.headers_mut() =
            HeaderMap::from_iter(headers.map(|(name, value)| (name.clone(), value.clone())));
        (*request.method_mut(), *request.uri_mut()) = (parts.method.clone(), parts.uri.clone());
        let caller = Caller {
            request_id: self.record.id.clone(),
            key: self.record.client.key.clone(),
            client: self.record.payer().clone(),
        };
        worker.forward(request, caller).await
    }

    /// If the response's body fails, its error holds a [`Fault`].
    pub async fn to_sandbox(
        &self,
        id: &str,
        parts: &Parts,
        body: Body,
    ) -> Result<Response, Problem> {
        let payer = self.record.payer();
        let (body, place) = match body.size_hint().exact() {
            // A client must be able to make room on a server that is full.
            Some(0) if parts.method == Method::DELETE => (body, None),
            Some(..=0xffff) => {
                let (bytes, place) = self.intake.read_bytes(body, payer).await?;
                (bytes.into(), Some(place))
            }
            _ => (
                Body::from_stream(intake::pieces(body)),
                Some(self.intake.admit(payer)?),
            ),
        };
        let response = self.send(&self.workers.of(id).await?, parts, body).await?;
        let is_endless = is_endless(parts);
        Ok(response.map(|body| match holding(place, body) {
            body if is_endless && body.size_hint().exact().is_none() => {
                let pieces = body.into_data_stream().map_err(fault_in);
                Body::from_stream(self.intake.until_stopped(pieces))
            }
            body => body,
        }))
    }

    /// Tries one worker after another. A sandbox that one of them made and did not tell of expires.
    pub async fn to_one_with_room(&self, parts: &Parts, body: Bytes) -> Result<Response, Problem> {
        let mut last = Err(Kind::Unavailable.because("no worker is ready"));
        for worker in self.workers.for_a_new_sandbox().await? {
            let answer = self.send(&worker, parts, body.clone().into()).await;
            let is_busy = |it: &Response| {
                [
                    StatusCode::TOO_MANY_REQUESTS,
                    StatusCode::SERVICE_UNAVAILABLE,
                ]
                .contains(&it.status())
            };
            match answer {
                Ok(response) if !is_busy(&response) => return Ok(response),
                Ok(busy) => last = Ok(busy),
                Err(_) => {}
            }
        }
        Ok(last?)
    }

    /// Joins the JSON arrays that the workers give. One that is lost meanwhile has no part in it.
    /// The items are counted until the second result is dropped.
    pub async fn gather(&self, parts: &Parts) -> Result<(Vec<Value>, Vec<Held>), Problem> {
        let list = async |worker: Worker| -> Result<(Vec<Value>, Held), Problem> {
            let response = self.send(&worker, parts, Body::empty()).await?;
            let mut pieces = response.into_body().into_data_stream();
            let mut json = Relayed::new(&self.account());
            while let Some(piece) = pieces.next().await {
                json.extend(&piece.map_err(fault_in)?)?;
            }
            let refused =
                || Kind::Unavailable.because("a worker did not list its sandboxes: try again");
            Ok(json.parse()?.ok_or_else(refused)?)
        };
        let (mut items, mut all_held) = (Vec::new(), Vec::new());
        for listed in future::join_all(self.workers.all().await?.into_iter().map(list)).await {
            match listed {
                Ok((own, held)) => {
                    items.extend(own);
                    all_held.push(held);
                }
                Err(problem) if problem.code == Some(Kind::SandboxLost) => {}
                Err(problem) => return Err(problem),
            }
        }
        Ok((items, all_held))
    }

    fn account(&self) -> Account {
        self.intake.bytes.account(&self.record.payer().name)
    }

    /// For the routes under `/v1/sandboxes`.
    pub async fn native(&self, request: Request) -> Result<Response, Problem> {
        let (parts, body) = request.into_parts();
        let rest = parts
            .uri
            .path()
            .strip_prefix(lasting::ALL)
            .unwrap_or_default();
        if let Some(id) = rest.split('/').nth(1) {
            let response = self.to_sandbox(id, &parts, body).await?;
            return Ok(with_a_last_line(response, self.account()));
        }
        let (bytes, mut place) = self.intake.read_bytes(body, &self.record.client).await?;
        if parts.method != Method::POST {
            let (mut all, _held) = self.gather(&parts).await?;
            all.sort_by_cached_key(|it| it.get("created").map(Value::to_string));
            return Arc::new(place).reply(all);
        }
        match lasting::sandboxes::SandboxRequest::parse(&bytes, &mut place)?.from {
            Some(id) => Ok(self
                .send(&self.workers.of(&id).await?, &parts, bytes.into())
                .await?),
            None => self.to_one_with_room(&parts, bytes.into()).await,
        }
    }
}

fn holding(place: Option<Place>, body: Body) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(body.into_data_stream().inspect(move |_| {
        let _ = &place;
    }))
}

pub fn fault_in(error: axum::Error) -> Fault {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let fault = causes.filter_map(|it| it.downcast_ref()).last().cloned();
    fault.unwrap_or_else(|| Kind::Failed.because("a worker's answer broke off"))
}

/// A stream whose worker is lost ends by saying so, on a line of its own.
fn with_a_last_line(response: Response, account: Account) -> Response {
    if response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_none_or(|it| it != lines::CONTENT_TYPE)
    {
        return response;
    }
    let mut begun = Relayed::new(&account);
    lines::respond(response.into_body().into_data_stream().map(move |piece| {
        let piece = piece.map_err(fault_in)?;
        let Some(last) = memchr::memrchr(b'\n', &piece) else {
            return begun.extend(&piece).map(|()| Bytes::new());
        };
        let (end, rest) = piece.split_at(last + 1);
        let mut whole = std::mem::replace(&mut begun, Relayed::new(&account));
        whole.extend(end).and_then(|()| begun.extend(rest))?;
        Ok(Bytes::from_owner(whole))
    }))
}
