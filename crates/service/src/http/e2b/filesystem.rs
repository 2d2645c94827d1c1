//! Folders, the entries in them, and their changes.

use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Guest;
use super::connect::{self, frame};
use super::home::{self, HOME};
use super::surface::unsupported;
use crate::http::problem::Problem;
use crate::sandboxes::{Change, ChangeKind, Entry, EntryKind, Fault, Kind, Sandbox};

/// The end of the year 9999, in milliseconds. A later time cannot be written.
const LAST_TIME: u64 = 253_402_300_799_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    path: String,
    depth: u32,
    recursive: bool,
    include_entry: bool,
    source: String,
    destination: String,
    watcher_id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EntryInfo {
    name: String,
    r#type: &'static str,
    path: String,
    size: u64,
    mode: u32,
    permissions: String,
    modified_time: String,
    is_symlink: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink_target: Option<String>,
}

#[derive(Serialize)]
struct Entries {
    entries: Vec<EntryInfo>,
}

impl From<Entry> for EntryInfo {
    fn from(mut entry: Entry) -> Self {
        // The clients expect a folder there.
        let link = entry.link.take().filter(|_| entry.path != HOME);
        let (r#type, letter) = match (entry.kind, &link) {
            (EntryKind::Directory, _) => ("FILE_TYPE_DIRECTORY", 'd'),
            (EntryKind::Other, Some(_)) => ("FILE_TYPE_SYMLINK", 'L'),
            // The clients drop an entry of any other type from a listing.
            _ => ("FILE_TYPE_FILE", '-'),
        };
        let bits = ("rwxrwxrwx".chars().zip((0..9).rev())).map(|(letter, bit)| {
            if entry.mode >> bit & 1 == 1 {
                letter
            } else {
                '-'
            }
        });
        let millis = u64::try_from(entry.modified_ms).unwrap_or(0).min(LAST_TIME);
        Self {
            name: entry.name().into(),
            r#type,
            size: entry.size.min(i64::MAX.unsigned_abs()),
            mode: entry.mode,
            permissions: [letter].into_iter().chain(bits).collect(),
            modified_time: humantime::format_rfc3339_millis(
                UNIX_EPOCH + Duration::from_millis(millis),
            )
            .to_string(),
            is_symlink: link.is_some(),
            symlink_target: link,
            path: entry.path,
        }
    }
}

fn one(entry: Entry) -> Value {
    json!({ "entry": EntryInfo::from(entry) })
}

fn event(change: Change) -> Value {
    let r#type = match change.kind {
        ChangeKind::Created => "EVENT_TYPE_CREATE",
        ChangeKind::Written => "EVENT_TYPE_WRITE",
        ChangeKind::Removed => "EVENT_TYPE_REMOVE",
        ChangeKind::Renamed => "EVENT_TYPE_RENAME",
        ChangeKind::Attributes => "EVENT_TYPE_CHMOD",
    };
    json!({ "name": change.path, "type": r#type })
}

/// A path that leads through a file is not found either.
async fn entry_at(sandbox: &Sandbox, path: &str) -> Result<Entry, Fault> {
    sandbox
        .files
        .stat(&home::file(path))
        .await
        .map_err(|fault| match fault.kind {
            Kind::NotADirectory => Kind::NotFound.because(fault.message),
            _ => fault,
        })
}

pub async fn check_folder(sandbox: &Sandbox, path: &str) -> Result<(), Fault> {
    match entry_at(sandbox, path).await {
        Ok(entry) if entry.kind == EntryKind::Directory => Ok(()),
        Err(fault) if fault.kind != Kind::NotFound => Err(fault),
        _ => Err(Kind::Invalid.because(format!("{:?} is not a folder", format!("{path:.300}")))),
    }
}

impl Request {
    fn watched(&self) -> Result<String, Problem> {
        match self.include_entry {
            true => Err(unsupported("entries in a watch's events")),
            false => Ok(home::file(&self.path)),
        }
    }
}

pub async fn stat(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Request { path, .. }, place) = call.read(body).await?;
    place.reply(one(entry_at(&sandbox, &path).await?))
}

pub async fn list(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Request { path, depth, .. }, place) = call.read(body).await?;
    let (entries, _held) = sandbox.files.list(&home::file(&path), depth.max(1)).await?;
    let entries = entries.into_iter().map(Into::into).collect();
    place.reply(Entries { entries })
}

pub async fn make_folder(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Request { path, .. }, place) = call.read(body).await?;
    let made = sandbox.files.make_folder(&home::file(&path)).await;
    // The clients take that error to mean that the folder is there.
    if made
        .as_ref()
        .is_err_and(|it| it.kind == Kind::AlreadyExists)
    {
        check_folder(&sandbox, &path).await?;
    }
    place.reply(one(made?))
}

pub async fn rename(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<Request>(body).await?;
    let (from, to) = (
        home::file(&request.source),
        home::file(&request.destination),
    );
    place.reply(one(sandbox.files.rename(&from, &to).await?))
}

/// As on E2B, it is no error if there is nothing to remove.
pub async fn remove(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Request { path, .. }, place) = call.read(body).await?;
    if home::folder(Some(&path)).is_none() {
        return Err(Kind::Invalid
            .because("the home folder cannot be removed")
            .into());
    }
    match sandbox.files.remove(&home::file(&path)).await {
        Err(fault) if fault.kind != Kind::NotFound => Err(fault.into()),
        _ => place.reply(json!({})),
    }
}

pub async fn watch(guest: Guest, headers: HeaderMap, body: Body) -> Response {
    let begin = async {
        let (request, place) = connect::read_one::<Request>(&guest.call, body).await?;
        let Sandbox {
            watchers, files, ..
        } = &*guest.sandbox;
        let changes = watchers
            .follow(files, &request.watched()?, request.recursive)
            .await?;
        let guest = std::sync::Arc::new(guest);
        let held = (guest.clone(), place);
        let frames = changes.map(move |change| {
            let (guest, _place) = &held;
            let change = change.or_else(|fault| guest.check_alive().and(Err(fault)))?;
            Ok(frame(json!({ "filesystem": event(change) })))
        });
        let frames = connect::kept_alive(frames, &headers, frame(json!({ "keepalive": {} })));
        Ok(stream::iter([Ok(frame(json!({ "start": {} })))])
            .chain(guest.call.intake.until_stopped(frames)))
    };
    connect::respond(begin.await)
}

pub async fn add_watcher(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (request, place) = call.read::<Request>(body).await?;
    let name = sandbox
        .watchers
        .add(&sandbox.files, &request.watched()?, request.recursive)
        .await?;
    place.reply(json!({ "watcherId": name }))
}

pub async fn poll_watcher(Guest { call, sandbox }: Guest, body: Body) -> Result<Response, Problem> {
    let (Request { watcher_id, .. }, place) = call.read(body).await?;
    let events = Vec::from_iter(sandbox.watchers.take(&watcher_id)?.into_iter().map(event));
    place.reply(json!({ "events": events }))
}

pub async fn remove_watcher(
    Guest { call, sandbox }: Guest,
    body: Body,
) -> Result<Response, Problem> {
    let (Request { watcher_id, .. }, place) = call.read(body).await?;
    sandbox.watchers.remove(&watcher_id).await?;
    place.reply(json!({}))
}
