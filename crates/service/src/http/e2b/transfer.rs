//! `/files`: downloads and uploads.

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::access::{FileQuery, Guest, text};
use super::home;
use super::surface::unsupported;
use super::upload::{Form, Pieces, inflated};
use crate::budget::Held;
use crate::http::call::{self, BYTES, Options};
use crate::http::intake::{self, malformed};
use crate::http::problem::Problem;
use crate::sandboxes::{Kind, Sandbox};

const MAX_FILES: usize = 1000;
/// What a file takes in the reply, beside its text.
const BYTES_OF_AN_ENTRY: usize = 1024;

fn no_path() -> Problem {
    malformed("the file has no path")
}

pub async fn download(
    Guest { call, sandbox }: Guest,
    Options(query): Options<FileQuery>,
) -> Result<Response, Problem> {
    let (place, path) = (call.admit()?, query.path.ok_or_else(no_path)?);
    call::download(sandbox, place, &home::file(&path)).await
}

async fn write(
    sandbox: &Sandbox,
    path: Option<String>,
    contents: Pieces,
) -> Result<Value, Problem> {
    let entry = sandbox
        .files
        .write(&home::file(&path.ok_or_else(no_path)?), contents)
        .await?;
    // The sandbox could have made it any length, and the reply holds many.
    let (name, path) = (
        format!("{:.255}", entry.name()),
        format!("{:.4096}", entry.path),
    );
    Ok(json!({ "name": name, "type": "file", "path": path }))
}

/// With a path in the query, which a signature may cover, no part can choose another.
/// `held` counts the entries, which wait for as long as the client takes over the form.
async fn write_each(
    sandbox: &Sandbox,
    path: Option<String>,
    mut form: Form,
    held: &mut Held,
) -> Result<Vec<Value>, Problem> {
    let (mut written, most) = (Vec::new(), if path.is_some() { 1 } else { MAX_FILES });
    while let Some((name, contents)) = form.next_file().await? {
        if written.len() == most {
            return Err(malformed(format_args!(
                "the form has more files than {most}, and only so many were written"
            )));
        }
        let entry = write(sandbox, path.clone().or(name), contents).await?;
        let full = || {
            let count = written.len() + 1;
            Kind::Full.because(format!(
                "the server holds too many replies, and only {count} files were written"
            ))
        };
        // As with any small reply, one file is never turned away.
        let bytes = entry.to_string().len() + BYTES_OF_AN_ENTRY;
        held.grow(if written.is_empty() { 0 } else { bytes })
            .ok_or_else(full)?;
        written.push(entry);
    }
    match written.is_empty() {
        true => Err(malformed("the form has no field named `file`")),
        false => Ok(written),
    }
}

pub async fn upload(
    Guest { call, sandbox }: Guest,
    Options(query): Options<FileQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (place, pieces) = (call.admit()?, intake::pieces(body).fuse().boxed());
    let pieces = match text(&headers, "content-encoding") {
        None | Some("identity") => pieces,
        Some("gzip") => inflated(pieces),
        Some(_) => return Err(unsupported("any content encoding but gzip")),
    };
    let content_type = text(&headers, "content-type").unwrap_or(BYTES);
    let mut held = call.intake.bytes.account(&call.record.payer().name).open();
    let written = match multer::parse_boundary(content_type) {
        Ok(boundary) => {
            write_each(&sandbox, query.path, Form::new(pieces, boundary), &mut held).await?
        }
        Err(_) if content_type.starts_with(BYTES) => {
            vec![write(&sandbox, query.path, pieces).await?]
        }
        Err(_) => {
            return Err(malformed(format_args!(
                "an upload is multipart/form-data, or {BYTES}"
            )));
        }
    };
    place.reply(written)
}
