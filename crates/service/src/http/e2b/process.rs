//! Commands and terminals.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fumehood_policy::{Control, Limit, LimitChanges, Outcome, Time};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::access::Guest;
use super::connect::{self, frame};
use super::filesystem::check_folder;
use super::home;
use super::labels::Map;
use crate::http::endless::is_endless_start;
use crate::http::intake::Place;
use crate::http::problem::Problem;
use crate::sandboxes::{Command, Fault, Input, Kind, Process, ProcessEvent, Sandbox, TerminalSize};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Pid(u32),
    Tag(String),
}

#[derive(Deserialize)]
pub struct Selection {
    pub process: Selector,
}

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    /// Clients that do not say expect it to be open.
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: Map,
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

#[derive(Deserialize)]
struct Update {
    process: Selector,
    pty: Option<Terminal>,
}

#[derive(Deserialize)]
struct SendSignal {
    process: Selector,
    signal: Signal,
}

#[derive(Deserialize)]
enum Signal {
    #[serde(rename = "SIGNAL_SIGTERM")]
    Terminate = 15,
    #[serde(rename = "SIGNAL_SIGKILL")]
    Kill = 9,
}

impl From<Terminal> for TerminalSize {
    fn from(Terminal { size }: Terminal) -> Self {
        Self {
            rows: size.rows,
            columns: size.cols,
        }
    }
}

/// To these clients, a process that has ended does not exist.
fn running(sandbox: &Sandbox) -> impl Iterator<Item = Arc<Process>> + use<> {
    sandbox
        .processes
        .list()
        .into_iter()
        .filter(|it| it.end().is_none())
}

pub fn has_a_terminal(process: &Process) -> bool {
    matches!(process.command.input, Input::Terminal(_))
}

impl Selector {
    pub fn find(&self, sandbox: &Sandbox) -> Result<Arc<Process>, Fault> {
        let found = running(sandbox).find(|it| match self {
            Self::Pid(id) => it.id == *id,
            Self::Tag(tag) => it.tag.as_ref() == Some(tag),
        });
        found.ok_or_else(|| Kind::NotFound.because("no such process is running in the sandbox"))
    }
}

fn event(event: Value) -> Bytes {
    frame(json!({ "event": event }))
}

fn printed(is_terminal: bool, is_error: bool, bytes: &[u8]) -> Bytes {
    let name = match (is_terminal, is_error) {
        (true, _) => "pty",
        (_, true) => "stderr",
        (_, false) => "stdout",
    };
    event(json!({ "data": { name: STANDARD.encode(bytes) } }))
}

fn end_of(outcome: &Outcome) -> Result<Value, Problem> {
    let (code, status) = match outcome {
        Outcome::Exited { code } => (*code, format!("exit status {code}")),
        Outcome::Signaled { signal } => (-1, format!("ended by signal {signal}")),
        Outcome::Limit {
            limit: Control::Time,
        } => {
            return Err(connect::timed_out(
                "the command was ended at its timeout, or at the server's time limit",
            ));
        }
        Outcome::Limit { limit } => (-1, format!("ended by the {limit} limit")),
        Outcome::Refused { reason } => return Err(Kind::Invalid.because(reason).into()),
        _ => (-1, "ended".into()),
    };
    let has_exited = matches!(outcome, Outcome::Exited { .. });
    let error = (code != 0).then_some(&status);
    Ok(json!({ "exitCode": code, "exited": has_exited, "status": status, "error": error }))
}

fn frames<S: Stream<Item = ProcessEvent>>(
    guest: Guest,
    place: Arc<Place>,
    headers: &HeaderMap,
    process: &Process,
    events: S,
    is_endless: bool,
) -> impl Stream<Item = Result<Bytes, Problem>> + use<S> {
    let (first, is_terminal) = (
        event(json!({ "start": { "pid": process.id } })),
        has_a_terminal(process),
    );
    let guest = Arc::new(guest);
    let held = (guest.clone(), place);
    let rest = events.map(move |it| match it {
        ProcessEvent::Printed(it) => Ok(printed(is_terminal, it.is_error, &it.bytes)),
        ProcessEvent::Skipped(_) => Ok(event(json!({ "keepalive": {} }))),
        ProcessEvent::Ended(end) => {
            let (guest, _place) = &held;
            guest.check_alive()?;
            let outcome = &end?.outcome;
            let last = event(json!({ "end": end_of(outcome)? }));
            let Outcome::Limit { limit } = outcome else {
                return Ok(last);
            };
            // The clients' exception quotes only what was printed.
            let notice = format!("fumehood: the {limit} limit ended the command\n");
            Ok([printed(is_terminal, true, notice.as_bytes()), last]
                .concat()
                .into())
        }
    });
    let rest = connect::kept_alive(rest, headers, event(json!({ "keepalive": {} })));
    stream::iter([Ok(first)]).chain(match is_endless {
        true => guest.call.intake.until_stopped(rest).left_stream(),
        false => rest.right_stream(),
    })
}

/// As on E2B, the command outlives its stream, but not the call's timeout.
pub async fn start(guest: Guest, headers: HeaderMap, body: Body) -> Response {
    let begin = async {
        let (request, place) = connect::read_one::<Start>(&guest.call, body).await?;
        let Config {
            cmd,
            args,
            envs,
            cwd,
        } = request.process;
        if let Some(cwd) = &cwd {
            check_folder(&guest.sandbox, cwd).await?;
        }
        let command = Command {
            words: [cmd].into_iter().chain(args).collect(),
            cwd: home::folder(cwd.as_deref()),
            env: envs,
            input: match (request.pty, request.stdin) {
                (Some(terminal), _) => Input::Terminal(terminal.into()),
                (None, Some(false)) => Input::Nothing,
                (None, _) => Input::Open,
            },
            ..Command::default()
        };
        let most = guest.sandbox.limits().timeout;
        let timeout = connect::timeout(&headers)?.filter(|it| most.is_none_or(|most| *it < most.0));
        let limits = LimitChanges {
            timeout: timeout.map(|it| Limit(Some(Time(it)))),
            ..LimitChanges::default()
        };
        let (process, events) = guest.sandbox.start(command, limits, request.tag).await?;
        let is_endless = is_endless_start(&headers);
        Ok(frames(guest, place, &headers, &process, events, is_endless))
    };
    connect::respond(begin.await)
}

/// Gives only what is printed from now on.
pub async fn attach(guest: Guest, headers: HeaderMap, body: Body) -> Response {
    let begin = async {
        let (Selection { process }, place) = connect::read_one(&guest.call, body).await?;
        let process = process.find(&guest.sandbox)?;
        let events = process.follow(false)?;
        Ok(frames(guest, place, &headers, &process, events, true))
    };
    connect::respond(begin.await)
}

pub async fn list(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (IgnoredAny, place) = call.read(body).await?;
    let describe = |it: Arc<Process>| {
        let Command {
            words, env, cwd, ..
        } = &it.command;
        let cwd = cwd.as_deref().map(|it| home::shown(Some(it)));
        let config =
            json!({ "cmd": words.first(), "args": words.get(1..), "envs": env, "cwd": cwd });
        json!({ "pid": it.id, "tag": it.tag, "config": config })
    };
    place.reply(json!({ "processes": Vec::from_iter(running(&sandbox).map(describe)) }))
}

pub async fn resize(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Update { process, pty }, place) = call.read(body).await?;
    let process = process.find(&sandbox)?;
    pty.map(|it| process.resize(it.into())).transpose()?;
    place.reply(json!({}))
}

pub async fn signal(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (SendSignal { process, signal }, place) = call.read(body).await?;
    // It can only fail if the process has just ended.
    (process.find(&sandbox)?.signal(signal as i32))
        .map_err(|it| Kind::NotFound.because(it.message))?;
    place.reply(json!({}))
}
