//! Commands in the background, with their input, output and signals.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fumehood_policy::{LimitChanges, Receipt};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::named::Named;
use crate::engine::Decoders;
use crate::http::call::{Options, holding};
use crate::http::intake::{self, Place};
use crate::http::lines::{self, Event};
use crate::http::problem::Problem;
use crate::sandboxes::{Command, Input, Kind, Process, ProcessEvent, Sandbox};
use crate::task::Data;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "command": ["cat"] }))]
pub struct ProcessRequest {
    /// A program and its arguments. No shell reads them.
    command: Vec<String>,
    /// A relative one starts at the working folder.
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    /// All of its standard input. Without it, that stays open to be written to.
    stdin: Option<Data>,
    /// Only `timeout` and `output`.
    limits: Option<LimitChanges>,
}

#[derive(Serialize, JsonSchema)]
pub struct ProcessReply {
    id: u32,
    /// A very long one is cut short.
    command: Vec<String>,
    running: bool,
    /// Null while it runs, and if the sandbox was lost under it.
    receipt: Option<Receipt>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ProcessLine {
    /// The first.
    Started { id: u32 },
    /// So much of its earlier output is no longer kept.
    Skipped { bytes: u64 },
    #[serde(untagged)]
    Other(Box<Event<ProcessReply>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalRequest {
    /// 9 ends its descendants too.
    signal: i32,
}

#[derive(Deserialize)]
pub struct Writing {
    #[serde(default)]
    close: bool,
}

impl ProcessReply {
    fn of(process: &Process) -> Self {
        let end = process.end();
        Self {
            id: process.id,
            command: process.command.words.clone(),
            running: end.is_none(),
            receipt: end.and_then(Result::ok).map(Arc::unwrap_or_clone),
        }
    }
}

impl ProcessRequest {
    async fn start(
        self,
        sandbox: &Sandbox,
    ) -> Result<(Arc<Process>, impl Stream<Item = ProcessEvent> + use<>), Problem> {
        let command = Command {
            words: self.command,
            cwd: self.cwd,
            env: self.env.unwrap_or_default(),
            input: self.stdin.map_or(Input::Open, |it| Input::Holding(it.0)),
            ..Command::default()
        };
        Ok(sandbox
            .start(command, self.limits.unwrap_or_default(), None)
            .await?)
    }
}

impl Named {
    fn process(&self) -> Result<Arc<Process>, Problem> {
        let missing = |_| Kind::NotFound.because("a process's id is a number");
        Ok(self
            .sandbox
            .processes
            .get(self.name.parse().map_err(missing)?)?)
    }

    fn respond(
        self,
        place: Arc<Place>,
        process: Arc<Process>,
        events: impl Stream<Item = ProcessEvent> + Send + 'static,
    ) -> Response {
        let (first, mut decoders) = (
            place.piece(ProcessLine::Started { id: process.id }),
            Decoders::new(),
        );
        let rest = holding(self.sandbox, place.clone(), events).flat_map(move |event| {
            let mut print = |is_error, bytes: &[u8], is_last| {
                (decoders.decode(is_error, bytes, is_last))
                    .map(|chunk| place.piece(Event::of(chunk)))
            };
            let lines: Vec<Result<Bytes, Problem>> = match event {
                ProcessEvent::Skipped(bytes) => vec![place.piece(ProcessLine::Skipped { bytes })],
                ProcessEvent::Printed(it) => {
                    print(it.is_error, &it.bytes, false).into_iter().collect()
                }
                ProcessEvent::Ended(end) => {
                    let last = end.map_err(Problem::from).and_then(|_| {
                        place.last_line(ProcessLine::Other(
                            Event::Result(ProcessReply::of(&process)).into(),
                        ))
                    });
                    [print(false, &[], true), print(true, &[], true), Some(last)]
                        .into_iter()
                        .flatten()
                        .collect()
                }
            };
            stream::iter(lines)
        });
        lines::respond(stream::iter([first]).chain(self.call.intake.until_stopped(rest)))
    }
}

pub async fn start(Named { call, sandbox, .. }: Named, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<ProcessRequest>(body).await?;
    let (process, _) = request.start(&sandbox).await?;
    Ok((
        StatusCode::CREATED,
        place.reply(ProcessReply::of(&process))?,
    )
        .into_response())
}

pub async fn start_and_follow(named: Named, body: Body) -> Result<Response, Problem> {
    let (request, place) = named.call.read::<ProcessRequest>(body).await?;
    let (process, events) = request.start(&named.sandbox).await?;
    Ok(named.respond(place, process, events))
}

pub async fn follow(named: Named) -> Result<Response, Problem> {
    let (place, process) = (named.call.admit()?, named.process()?);
    let events = process.follow(true)?;
    Ok(named.respond(place, process, events))
}

pub async fn list(Named { call, sandbox, .. }: Named) -> Result<Response, Problem> {
    let all = sandbox.processes.list();
    call.admit()?
        .reply(Vec::from_iter(all.iter().map(|it| ProcessReply::of(it))))
}

pub async fn describe(named: Named) -> Result<Response, Problem> {
    named
        .call
        .admit()?
        .reply(ProcessReply::of(&*named.process()?))
}

pub async fn write(
    named: Named,
    Options(asked): Options<Writing>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let (_place, process) = (named.call.admit()?, named.process()?);
    let mut pieces = pin!(intake::pieces(body));
    while let Some(piece) = pieces.next().await.transpose()? {
        process.write(&piece).await?;
    }
    if asked.close {
        process.close_input()?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn signal(named: Named, body: Body) -> Result<StatusCode, Problem> {
    let (SignalRequest { signal }, _place) = named.call.read(body).await?;
    named.process()?.signal(signal)?;
    Ok(StatusCode::NO_CONTENT)
}
