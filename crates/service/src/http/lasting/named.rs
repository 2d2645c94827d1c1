//! What a route's path names.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;

use crate::http::call::Call;
use crate::http::intake::malformed;
use crate::http::problem::Problem;
use crate::sandboxes::InUse;

pub struct Named {
    pub call: Call,
    /// It is the caller's own.
    pub sandbox: InUse,
    /// Of a file, a context or a process, if the route has one.
    pub name: String,
}

#[derive(Deserialize)]
struct Words {
    id: String,
    #[serde(default)]
    name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let call = Call::from_request_parts(parts, state).await?;
        let Path(Words { id, name }) = Path::from_request_parts(parts, state)
            .await
            .map_err(malformed)?;
        let sandbox = call.registry.get(&call.record.client, &id)?;
        Ok(Self {
            call,
            sandbox,
            name,
        })
    }
}
