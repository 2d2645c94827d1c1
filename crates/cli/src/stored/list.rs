//! `fumehood ls`.

use std::process::ExitCode;

use fumehood_policy::printable_json;
use fumehood_runtime::stored::{self, Store, Stored};
use serde_json::json;

use crate::say;
use crate::{print, table};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood ls --json")]
pub struct Args {
    /// Print a list of objects
    #[arg(long)]
    json: bool,
}

struct Row {
    stored: Stored,
    state: &'static str,
    bytes: u64,
    /// `None` if it is not under review, or its changes cannot be told.
    pending: Option<usize>,
}

/// A warning has only one, and an error has its fix on a second.
fn in_one_line(error: &stored::Error) -> String {
    error.to_string().replace("\n  ", "; ")
}

pub fn list(args: &Args) -> ExitCode {
    say::outcome(1, |warnings| {
        let mut rows = Vec::new();
        if let Some(store) = Store::open()? {
            for name in store.names()? {
                let opened = Stored::in_store(&store, &name);
                let Ok(stored) = opened.inspect_err(|it| warnings.push(in_one_line(it))) else {
                    continue;
                };
                let pending = stored::pending(&stored, warnings)
                    .inspect_err(|it| warnings.push(format!("{name}: {}", in_one_line(it))));
                let state = if stored.is_running() {
                    "running"
                } else {
                    "stopped"
                };
                rows.push(Row {
                    state,
                    bytes: stored.bytes_used(),
                    pending: pending.ok().flatten(),
                    stored,
                });
            }
        }
        print::out(if args.json {
            as_json(&rows)
        } else {
            as_table(&rows)
        });
        Ok(ExitCode::SUCCESS)
    })
}

fn as_json(rows: &[Row]) -> String {
    let object = |Row {
                      stored,
                      state,
                      bytes,
                      pending,
                  }: &Row| {
        json!({
            "name": stored.name,
            "state": state,
            "backend": stored.record.backend,
            "project": stored.record.project,
            "image": stored.record.image,
            "review": stored.record.copied.is_some(),
            "created": humantime::format_rfc3339_seconds(stored.record.created).to_string(),
            "disk_bytes": bytes,
            "pending_changes": pending,
        })
    };
    printable_json(&serde_json::Value::from_iter(rows.iter().map(object)).to_string()) + "\n"
}

fn as_table(rows: &[Row]) -> String {
    let cells = |Row {
                     stored,
                     state,
                     bytes,
                     pending,
                 }: &Row| {
        let unknown = if stored.record.copied.is_some() {
            "?"
        } else {
            "-"
        };
        [
            stored.name.clone(),
            (*state).into(),
            table::age(stored.record.created.elapsed().unwrap_or_default()),
            say::size(*bytes),
            pending.map_or(unknown.into(), |it| it.to_string()),
            stored
                .record
                .project
                .as_deref()
                .map_or("-".into(), say::path),
        ]
    };
    table::of(
        ["NAME", "STATE", "AGE", "DISK", "CHANGES", "PROJECT"],
        rows.iter().map(cells),
    )
}
