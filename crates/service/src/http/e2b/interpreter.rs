//! The code interpreter: cells, and the contexts that keep their variables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::access::Guest;
use super::connect::kept_alive;
use super::filesystem::check_folder;
use super::home;
use super::labels::Map;
use crate::http::intake::{Place, malformed};
use crate::http::lines::CONTENT_TYPE;
use crate::http::problem::Problem;
use crate::sandboxes::{
    Cell, CellEnd, CellEvent, CellResult, Context, Fault, Language, Sandbox, random,
};

/// The clients' name for each media type. They find any other under `extra`.
const FORMATS: [(&str, &str); 10] = [
    ("text", "text/plain"),
    ("html", "text/html"),
    ("markdown", "text/markdown"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpeg", "image/jpeg"),
    ("pdf", "application/pdf"),
    ("latex", "text/latex"),
    ("json", "application/json"),
    ("javascript", "application/javascript"),
];
/// The clients pass over a line of a type that they do not know, and fail on an empty one.
const PING: &[u8] = b"{\"type\":\"keepalive\"}\n";
const STATE_LOST: &str =
    "fumehood: the interpreter is a new one, so any earlier variables are gone\n";

#[derive(Deserialize)]
struct Execution {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<Map>,
}

#[derive(Deserialize)]
struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "result")]
struct Shown {
    is_main_result: bool,
    #[serde(flatten)]
    formats: BTreeMap<&'static str, Box<RawValue>>,
    extra: BTreeMap<String, Box<RawValue>>,
}

impl From<CellResult> for Shown {
    fn from(CellResult { is_main, mut data }: CellResult) -> Self {
        let formats = FORMATS
            .iter()
            .filter_map(|(name, media_type)| Some((*name, data.remove(*media_type)?)));
        Self {
            is_main_result: is_main,
            formats: formats.collect(),
            extra: data,
        }
    }
}

fn printed(is_error: bool, text: &str) -> Value {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let timestamp = u64::try_from(now.as_nanos()).unwrap_or(u64::MAX);
    json!({ "type": if is_error { "stderr" } else { "stdout" }, "text": text, "timestamp": timestamp })
}

fn error(name: &str, value: &str, traceback: &str) -> Value {
    json!({ "type": "error", "name": name, "value": value, "traceback": traceback })
}

fn last_lines(end: &CellEnd) -> Vec<Value> {
    let count = json!({ "type": "number_of_executions", "execution_count": end.count });
    let failure = (end.error.as_ref()).map(|it| error(&it.name, &it.value, &it.traceback));
    let notice = end.is_state_lost.then(|| printed(true, STATE_LOST));
    [notice, failure, Some(count)]
        .into_iter()
        .flatten()
        .collect()
}

/// The clients split lines at these too, and JSON lets them stand unescaped in a string.
fn on_one_line(line: Bytes) -> Bytes {
    const BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];
    match str::from_utf8(&line) {
        Ok(text) if text.contains(BREAKS) => {
            let escape =
                |text: String, it: char| text.replace(it, &format!("\\u{:04x}", u32::from(it)));
            BREAKS.into_iter().fold(text.to_owned(), escape).into()
        }
        _ => line,
    }
}

fn lines_of(guest: &Guest, place: &Arc<Place>, event: CellEvent) -> Vec<Result<Bytes, Problem>> {
    match event {
        CellEvent::Printed(chunk) => vec![place.piece(printed(chunk.is_error, &chunk.text))],
        CellEvent::Result(result) => vec![place.piece(Shown::from(result))],
        CellEvent::Ended(end) => match guest.check_alive().and(end) {
            Ok(end) => last_lines(&end)
                .into_iter()
                .map(|it| place.last_line(it))
                .collect(),
            Err(fault) => vec![Err(fault.into())],
        },
    }
}

/// A language's own context always exists.
fn context_named(sandbox: &Sandbox, name: &str) -> Result<Arc<Context>, Fault> {
    match Language::parse(name) {
        Ok(language) => sandbox.contexts.open(None, Some(language), None),
        Err(_) => sandbox.contexts.get(name),
    }
}

pub async fn execute(guest: Guest, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let (request, place) = guest.call.read::<Execution>(body).await?;
    let context = match (request.context_id, request.language) {
        (Some(_), Some(_)) => return Err(malformed("give a context or a language, not both")),
        (Some(name), None) => context_named(&guest.sandbox, &name)?,
        (None, language) => {
            let language = language.as_deref().map(Language::parse).transpose()?;
            guest.sandbox.contexts.open(None, language, None)?
        }
    };
    let events = context.run(Cell {
        code: request.code,
        env: request.env_vars.unwrap_or_default(),
        ..Cell::default()
    })?;
    let guest = Arc::new(guest);
    let its_guest = guest.clone();
    let lines = events.flat_map(move |event| stream::iter(lines_of(&its_guest, &place, event)));
    let lines = kept_alive(lines, &headers, Bytes::from_static(PING)).boxed();
    // A stream that merely ended would pass for a cell that succeeded.
    let lines = stream::unfold(Some((lines, guest)), async |state| {
        let (mut lines, guest) = state?;
        Some(match lines.next().await? {
            Ok(line) => (Ok(on_one_line(line)), Some((lines, guest))),
            // If the connection breaks, the clients ask whether the sandbox lives, and say so.
            Err(problem) => {
                let line = || format!("{}\n", error("SandboxError", &problem.message, ""));
                (
                    guest.check_alive().map(|()| on_one_line(line().into())),
                    None,
                )
            }
        })
    });
    Ok((
        [(header::CONTENT_TYPE, CONTENT_TYPE)],
        Body::from_stream(lines),
    )
        .into_response())
}

fn describe(context: &Context) -> Value {
    json!({ "id": context.name, "language": context.language, "cwd": home::shown(context.cwd.as_deref()) })
}

pub async fn create(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (NewContext { language, cwd }, place) = call.read(body).await?;
    let language = language.as_deref().map(Language::parse).transpose()?;
    if let Some(cwd) = &cwd {
        check_folder(&sandbox, cwd).await?;
    }
    let name = random(32).map_err(Fault::from)?;
    let context = sandbox
        .contexts
        .open(Some(&name), language, home::folder(cwd.as_deref()))?;
    place.reply(describe(&context))
}

pub async fn list(Guest { call, sandbox }: Guest) -> Result<Response, Problem> {
    let place = call.admit()?;
    // The clients expect the default one from the start. It can only fail if there is no room for it.
    let _ = sandbox.contexts.open(None, None, None);
    place.reply(Vec::from_iter(
        sandbox.contexts.list().iter().map(|it| describe(it)),
    ))
}

type Name = Result<Path<String>, PathRejection>;

pub async fn remove(Guest { sandbox, .. }: Guest, name: Name) -> Result<StatusCode, Problem> {
    let context = context_named(&sandbox, &name.map_err(malformed)?)?;
    sandbox.contexts.remove(&context.name)?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn restart(Guest { sandbox, .. }: Guest, name: Name) -> Result<StatusCode, Problem> {
    let context = context_named(&sandbox, &name.map_err(malformed)?)?;
    sandbox.contexts.restart(&context.name)?;
    Ok(StatusCode::NO_CONTENT)
}
