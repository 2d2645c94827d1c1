//! The tools that share one sandbox for as long as the client stays.

use std::pin::pin;
use std::sync::Arc;

use axum::body::Bytes;
use fumehood_policy::{Limit, LimitChanges, Size, Time, printable};
use futures_util::{StreamExt, TryStreamExt, stream};
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::render::{self, MAX_BINARY_BYTES};
use crate::sandboxes::{Cell, CellEvent, EntryKind, Fault, InUse, Kind, Language, Registry, Wish};
use crate::task::{Client, Data};

const MAX_LISTED: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CellRequest {
    code: String,
    /// python, which is the default, or javascript.
    language: Option<String>,
    /// Forget the variables first. The files stay.
    #[serde(default)]
    restart: bool,
    /// Neither may be above the server's.
    limits: Option<CellLimits>,
}

/// The other limits are the whole sandbox's.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CellLimits {
    /// How long the cell may run.
    timeout: Option<Limit<Time>>,
    /// How much it may print.
    output: Option<Limit<Size>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PathRequest {
    /// A relative one starts at the interpreter's working folder.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteRequest {
    /// A relative one starts at the interpreter's working folder.
    path: String,
    contents: Data,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListRequest {
    /// The interpreter's working folder by default.
    path: String,
    /// How many levels, 1 by default.
    depth: Option<u32>,
}

pub struct Lasting {
    pub registry: Arc<Registry>,
    sandbox: OnceCell<InUse>,
}

type Answer = Result<CallToolResult, Fault>;

fn text(text: String) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

impl Lasting {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self {
            registry,
            sandbox: OnceCell::new(),
        }
    }

    async fn sandbox(&self) -> Result<&InUse, Fault> {
        let make = async || {
            // A call that was cancelled may have made it.
            let (registry, client) = (&self.registry, Client::default());
            match registry.list(&client).first() {
                Some(made) => registry.get(&client, made.lease.id.reveal()),
                None => registry.create(&client, Wish::default()).await,
            }
        };
        self.sandbox.get_or_try_init(make).await
    }

    pub async fn cell(&self, request: CellRequest) -> Answer {
        let language = request
            .language
            .as_deref()
            .map_or(Ok(Language::Python), Language::parse)?;
        let contexts = &self.sandbox().await?.contexts;
        if request.restart {
            let _ = contexts.remove(language.name());
        }
        let CellLimits { timeout, output } = request.limits.unwrap_or_default();
        let cell = Cell {
            code: request.code,
            limits: LimitChanges {
                timeout,
                output,
                ..LimitChanges::default()
            },
            ..Cell::default()
        };
        let mut events = pin!(contexts.open(None, Some(language), None)?.run(cell)?);
        let (mut printed, mut results) = ([String::new(), String::new()], Vec::new());
        while let Some(event) = events.next().await {
            let [stdout, stderr] = &mut printed;
            match event {
                CellEvent::Printed(chunk) => {
                    *(if chunk.is_error { stderr } else { stdout }) += &chunk.text
                }
                CellEvent::Result(result) => results.push(result),
                CellEvent::Ended(end) => return Ok(render::cell(&*end?, printed, &results)),
            }
        }
        Err(Kind::Failed.because("the cell was lost"))
    }

    pub async fn read(&self, PathRequest { path }: PathRequest) -> Answer {
        let (entry, bytes) = self.sandbox().await?.files.read(&path).await?;
        if entry.size > MAX_BINARY_BYTES as u64 {
            let why = format!(
                "it has {} bytes, which is too many: read a part of it in a cell",
                entry.size
            );
            return Err(Kind::TooLarge.because(why));
        }
        let pieces: Vec<Bytes> = bytes.try_collect().await?;
        Ok(CallToolResult::success(render::file(
            &path,
            &Data(pieces.concat()),
        )))
    }

    pub async fn write(&self, WriteRequest { path, contents }: WriteRequest) -> Answer {
        let files = &self.sandbox().await?.files;
        let entry = files
            .write(&path, stream::iter([Ok(contents.0.into())]))
            .await?;
        Ok(text(format!(
            "{} has {} bytes",
            printable(&entry.path),
            entry.size
        )))
    }

    pub async fn delete(&self, PathRequest { path }: PathRequest) -> Answer {
        let entry = self.sandbox().await?.files.remove(&path).await?;
        Ok(text(format!("{} is deleted", printable(&entry.path))))
    }

    pub async fn list(&self, ListRequest { path, depth }: ListRequest) -> Answer {
        let (entries, _held) = self
            .sandbox()
            .await?
            .files
            .list(&path, depth.unwrap_or(1))
            .await?;
        let mut lines = format!("{} entries", entries.len());
        for entry in entries.iter().take(MAX_LISTED) {
            lines += &match (printable(&entry.path), entry.kind) {
                (path, EntryKind::Directory) => format!("\n{path}/"),
                (path, _) => format!("\n{path} ({} bytes)", entry.size),
            };
        }
        if entries.len() > MAX_LISTED {
            lines += &format!("\nOnly the first {MAX_LISTED} are shown");
        }
        Ok(text(render::shorten(&lines)))
    }
}
