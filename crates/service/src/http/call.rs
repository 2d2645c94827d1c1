//! What a route for sandboxes that last is given, on a server and on a worker alike.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Query};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;

use super::intake::{Intake, Place, malformed};
use super::problem::Problem;
use super::record::Record;
use crate::sandboxes::{InUse, Registry};
use crate::task::Error;

pub const BYTES: &str = "application/octet-stream";

/// The extension that those routes need.
#[derive(Clone)]
pub struct Local {
    pub registry: Arc<Registry>,
    pub intake: Arc<Intake>,
}

pub struct Call {
    pub registry: Arc<Registry>,
    pub intake: Arc<Intake>,
    pub record: Arc<Record>,
}

/// What follows the `?`. A fault in it is a problem like any other.
pub struct Options<T>(pub T);

impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let found = parts
            .extensions
            .remove()
            .zip(parts.extensions.get().cloned());
        let (Local { registry, intake }, record) =
            found.ok_or_else(|| Error::Failed("this server has no sandboxes".into()))?;
        Ok(Self {
            registry,
            intake,
            record,
        })
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Options<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(options) = Query::try_from_uri(&parts.uri).map_err(malformed)?;
        Ok(Self(options))
    }
}

impl Call {
    pub fn admit(&self) -> Result<Arc<Place>, Problem> {
        self.intake.admit(self.record.payer()).map(Arc::new)
    }

    pub async fn read<T: DeserializeOwned>(&self, body: Body) -> Result<(T, Arc<Place>), Problem> {
        self.intake.read(body, self.record.payer()).await
    }
}

/// The sandbox is not idle, and the request keeps its place, while the stream lasts.
pub fn holding<S: Stream>(
    sandbox: InUse,
    place: Arc<Place>,
    items: S,
) -> impl Stream<Item = S::Item> + use<S> {
    items.inspect(move |_| {
        let _ = (&sandbox, &place);
    })
}

/// One of the sandbox's files, streamed.
pub async fn download(sandbox: InUse, place: Arc<Place>, path: &str) -> Result<Response, Problem> {
    let (entry, bytes) = sandbox.files.read(path).await?;
    // A browser must not take what a sandbox wrote for one of this server's pages.
    let headers = [
        (header::CONTENT_TYPE, BYTES.into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CONTENT_LENGTH, entry.size.to_string()),
    ];
    Ok((headers, Body::from_stream(holding(sandbox, place, bytes))).into_response())
}
