//! The reply to a request that got no answer.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use crate::sandboxes::{Fault, Kind};
use crate::task::Error;

/// Why a request got no answer.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// What went wrong in a sandbox that lasts, for a program to tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) code: Option<Kind>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            code: None,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<Fault> for Problem {
    fn from(Fault { kind, message }: Fault) -> Self {
        let status = match kind {
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::PermissionDenied => StatusCode::FORBIDDEN,
            Kind::NoSuchSandbox | Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::AlreadyExists | Kind::IsADirectory | Kind::NotADirectory | Kind::Stopped => {
                StatusCode::CONFLICT
            }
            Kind::SandboxLost => StatusCode::GONE,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::Full => StatusCode::TOO_MANY_REQUESTS,
            Kind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
            Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self {
            status,
            message,
            code: Some(kind),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        // The extension is for routes whose clients expect another shape.
        (self.status, advice, Extension(self.clone()), Json(self)).into_response()
    }
}
