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
use crate::http::call::{self, BYTES, Options};
use crate::http::intake::{self, malformed};
use crate::http::problem::Problem;
use crate::sandboxes::Sandbox;

const MAX_FILES: usize = 1000;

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
async fn write_each(
    sandbox: &Sandbox,
    path: Option<String>,
    mut form: Form,
) -> Result<Vec<Value>, Problem> {
    let (mut written, most) = (Vec::new(), if path.is_some() { 1 } else { MAX_FILES });
    while let Some((name, contents)) = form.next_file().await? {
        if written.len() == most {
            return Err(malformed(format_args!(
                "the form has more files than {most}, and only so many were written"
            )));
        }
        written.push(write(sandbox, path.clone().or(name), contents).await?);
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
    let written = match multer::parse_boundary(content_type) {
        Ok(boundary) => write_each(&sandbox, query.path, Form::new(pieces, boundary)).await?,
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
