//! Makes, lists and deletes sandboxes, and runs a request of `/v1/run` in one.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fumehood_policy::{Limit, LimitChanges, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::named::Named;
use crate::engine::Live;
use crate::http::call::Call;
use crate::http::intake::Place;
use crate::http::lines;
use crate::http::problem::Problem;
use crate::request::{Reply, Request};
use crate::sandboxes::{Expiry, Sandbox, Wish};
use crate::task::{Done, Task};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxRequest {
    /// The id of a sandbox to fork. The fork has its files and settings, but none of its processes.
    pub from: Option<String>,
    /// One of the images that the server lists.
    rootfs: Option<String>,
    /// Variables for all that runs in it.
    env: Option<BTreeMap<String, String>>,
    /// None may be above the server's. `timeout` and `output` are for each command or cell.
    limits: Option<LimitChanges>,
    /// It is deleted after so long with no request.
    idle_timeout: Option<Limit<Time>>,
}

#[derive(Serialize, JsonSchema)]
pub struct SandboxReply {
    id: String,
    rootfs: Option<String>,
    /// As RFC 3339.
    created: String,
    /// When it is deleted, unless a request comes. Null is never.
    expires: Option<String>,
    limits: LimitChanges,
}

impl SandboxRequest {
    /// Every field has a default, so the body may be empty.
    pub fn parse(body: &[u8], place: &mut Place) -> Result<Self, Problem> {
        if body.is_empty() {
            Ok(Self::default())
        } else {
            place.parse(body)
        }
    }
}

impl SandboxReply {
    fn of(sandbox: &Sandbox) -> Self {
        let written = |time: SystemTime| humantime::format_rfc3339_millis(time).to_string();
        Self {
            id: sandbox.lease.id.reveal().into(),
            rootfs: sandbox.lease.image.clone(),
            created: written(sandbox.created()),
            expires: sandbox.end().map(written),
            limits: sandbox.limits().into(),
        }
    }
}

pub async fn create(call: Call, body: Body) -> Result<Response, Problem> {
    let client = &call.record.client;
    let (bytes, mut place) = call.intake.read_bytes(body, client).await?;
    let request = SandboxRequest::parse(&bytes, &mut place)?;
    let idle = |Limit(time): Limit<Time>| Expiry::Idle(time.map_or(Duration::MAX, |it| it.0));
    let wish = Wish {
        from: (request.from.map(|id| call.registry.get(client, &id))).transpose()?,
        image: request.rootfs,
        env: request.env.unwrap_or_default(),
        limits: request.limits.unwrap_or_default(),
        expiry: request.idle_timeout.map(idle),
        ..Wish::default()
    };
    let sandbox = call.registry.create(client, wish).await?;
    let reply = std::sync::Arc::new(place).reply(SandboxReply::of(&sandbox))?;
    Ok((StatusCode::CREATED, reply).into_response())
}

pub async fn list(call: Call) -> Result<Response, Problem> {
    let own = call.registry.list(&call.record.client);
    call.admit()?
        .reply(Vec::from_iter(own.iter().map(|it| SandboxReply::of(it))))
}

pub async fn describe(Named { call, sandbox, .. }: Named) -> Result<Response, Problem> {
    call.admit()?.reply(SandboxReply::of(&sandbox))
}

/// It takes no place, so that a client can make room on a server that is full.
pub async fn remove(Named { call, sandbox, .. }: Named) -> Result<StatusCode, Problem> {
    call.registry.remove(&sandbox.lease.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn perform(
    Named { call, sandbox, .. }: Named,
    task: Task,
    live: Option<Live>,
) -> Result<Done, Problem> {
    let mut done = sandbox.run(&call.registry.engine, task, live).await?;
    done.mark_receipts(&call.record.id);
    call.record.note(&done, Duration::ZERO);
    Ok(done)
}

pub async fn run(named: Named, body: Body) -> Result<Response, Problem> {
    let (request, place) = named.call.read::<Request>(body).await?;
    place.reply(Reply::from(
        perform(named, request.into_task()?, None).await?,
    ))
}

pub async fn stream(named: Named, body: Body) -> Result<Response, Problem> {
    let (request, place) = named.call.read::<Request>(body).await?;
    let task = request.into_task()?;
    lines::of_a_job(place, |live| perform(named, task, Some(live))).await
}
