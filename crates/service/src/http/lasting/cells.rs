//! Cells, and the contexts that keep their variables.

use std::collections::BTreeMap;
use std::pin::pin;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use fumehood_policy::{LimitChanges, Receipt};
use futures_util::{Stream, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::named::Named;
use crate::http::call::holding;
use crate::http::lines::{self, Event};
use crate::http::problem::Problem;
use crate::sandboxes::{Cell, CellEnd, CellError, CellEvent, Kind, Language, Sandbox};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "code": "6 * 7" }))]
pub struct CellRequest {
    code: String,
    /// python or javascript. By default it is the context's, or else python.
    language: Option<String>,
    /// Cells of one context share their variables. Each language has a context of its own name.
    context: Option<String>,
    /// Variables for this cell alone.
    env: Option<BTreeMap<String, String>>,
    /// Only `timeout` and `output`.
    limits: Option<LimitChanges>,
}

/// One thing that a cell showed, by media type. An image is in base64.
type Media = BTreeMap<String, Box<RawValue>>;

#[derive(Serialize, JsonSchema)]
pub struct CellOutcome {
    /// Its number in its context, from 1.
    count: u64,
    error: Option<CellError>,
    /// Whether the variables of earlier cells are gone.
    state_lost: bool,
    receipt: Receipt,
}

#[derive(Serialize, JsonSchema)]
pub struct CellReply {
    stdout: String,
    stderr: String,
    results: Vec<Media>,
    /// The value of the last expression, as text. It is among the results too.
    value: Option<String>,
    #[serde(flatten)]
    outcome: CellOutcome,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum CellLine {
    Display {
        data: Media,
        /// Whether it is the value of the last expression.
        is_value: bool,
    },
    #[serde(untagged)]
    Other(Box<Event<CellOutcome>>),
}

#[derive(Serialize, JsonSchema)]
pub struct ContextReply {
    name: String,
    language: Language,
}

impl CellOutcome {
    fn of(end: &CellEnd, request_id: &str) -> Self {
        let mut receipt = end.receipt.clone();
        receipt.request_id = Some(request_id.into());
        Self {
            count: end.count,
            error: end.error.clone(),
            state_lost: end.is_state_lost,
            receipt,
        }
    }
}

impl CellRequest {
    fn start(self, sandbox: &Sandbox) -> Result<impl Stream<Item = CellEvent> + use<>, Problem> {
        let language = self.language.as_deref().map(Language::parse).transpose()?;
        let context = sandbox
            .contexts
            .open(self.context.as_deref(), language, None)?;
        Ok(context.run(Cell {
            code: self.code,
            env: self.env.unwrap_or_default(),
            limits: self.limits.unwrap_or_default(),
        })?)
    }
}

pub async fn run(Named { call, sandbox, .. }: Named, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<CellRequest>(body).await?;
    let mut events = pin!(request.start(&sandbox)?);
    let (mut stdout, mut stderr, mut results, mut value) =
        (String::new(), String::new(), Vec::new(), None);
    while let Some(event) = events.next().await {
        match event {
            CellEvent::Printed(chunk) if chunk.is_error => stderr += &chunk.text,
            CellEvent::Printed(chunk) => stdout += &chunk.text,
            CellEvent::Result(result) => {
                value = result
                    .is_main
                    .then(|| result.text("text/plain"))
                    .flatten()
                    .or(value);
                results.push(result.data);
            }
            CellEvent::Ended(end) => {
                let end = end?;
                let outcome = CellOutcome::of(&end, &call.record.id);
                return place.reply(CellReply {
                    stdout,
                    stderr,
                    results,
                    value,
                    outcome,
                });
            }
        }
    }
    Err(Kind::Failed.because("the cell was lost").into())
}

pub async fn stream(Named { call, sandbox, .. }: Named, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<CellRequest>(body).await?;
    let events = holding(sandbox.clone(), place.clone(), request.start(&sandbox)?);
    Ok(lines::respond(events.map(move |event| match event {
        CellEvent::Printed(chunk) => place.piece(Event::of(chunk)),
        CellEvent::Result(it) => place.piece(CellLine::Display {
            data: it.data,
            is_value: it.is_main,
        }),
        CellEvent::Ended(end) => {
            let outcome = CellOutcome::of(&*end?, &call.record.id);
            place.last_line(CellLine::Other(Event::Result(outcome).into()))
        }
    })))
}

pub async fn contexts(Named { call, sandbox, .. }: Named) -> Result<Response, Problem> {
    let all = sandbox.contexts.list().into_iter();
    let all = all.map(|it| ContextReply {
        name: it.name.clone(),
        language: it.language,
    });
    call.admit()?.reply(Vec::from_iter(all))
}

pub async fn remove_context(Named { sandbox, name, .. }: Named) -> Result<StatusCode, Problem> {
    sandbox.contexts.remove(&name)?;
    Ok(StatusCode::NO_CONTENT)
}
