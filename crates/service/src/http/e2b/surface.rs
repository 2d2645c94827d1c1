//! Which part of E2B's API a path belongs to, and the shape that errors have there.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::http::problem::Problem;
use crate::sandboxes::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Surface {
    /// It takes the server's token.
    Control,
    /// The plain HTTP routes of one sandbox's daemon and interpreter.
    Envd,
    /// That daemon's Connect services.
    Rpc,
}

/// The clients tell a dead sandbox by the words "was not found".
const GONE: &str = "the sandbox was not found";

pub fn unsupported(what: impl std::fmt::Display) -> Problem {
    Problem::new(
        StatusCode::NOT_IMPLEMENTED,
        format!("fumehood does not support {what}"),
    )
}

/// A 404 would pass for a sandbox or a template that does not exist.
pub fn missing_route(path: &str) -> Problem {
    let feature = |word| match word {
        "pause" | "resume" | "paused-retention" => Some("pausing: extend the timeout instead"),
        "snapshots" => Some("snapshots: fork the sandbox instead"),
        "templates" | "default-templates" => {
            Some("managing templates: start the server with --sandbox-image NAME=REF instead")
        }
        "volumes" => Some("volumes"),
        "secrets" => Some("managing secrets: start the server with --secret instead"),
        "network" => Some("changing a sandbox's network: the server's policy decides it"),
        "metrics" => Some("a sandbox's metrics"),
        _ => None,
    };
    let feature = path.split('/').find_map(feature);
    unsupported(feature.unwrap_or("this route of E2B's"))
}

fn is_gone(problem: &Problem) -> bool {
    matches!(problem.code, Some(Kind::NoSuchSandbox | Kind::SandboxLost))
}

fn message_of(problem: &Problem) -> String {
    match problem.code {
        Some(Kind::SandboxLost) => format!(
            "{GONE}, or {}",
            problem.message.trim_start_matches("the sandbox ")
        ),
        _ => problem.message.clone(),
    }
}

/// For a stream's last frame, or a reply of its own.
pub fn rpc_error(problem: &Problem) -> Value {
    let code = match (problem.code, Surface::Rpc.status_of(problem).as_u16()) {
        (Some(Kind::AlreadyExists), _) => "already_exists",
        (Some(Kind::Stopped), _) => "aborted",
        (Some(Kind::TooLarge), _) => "out_of_range",
        (_, 400 | 413) => "invalid_argument",
        (_, 401) => "unauthenticated",
        (_, 403) => "permission_denied",
        (_, 404) => "not_found",
        (_, 408 | 504) => "deadline_exceeded",
        (_, 429) => "resource_exhausted",
        (_, 501) => "unimplemented",
        (_, 502 | 503) => "unavailable",
        _ => "internal",
    };
    json!({ "code": code, "message": message_of(problem) })
}

impl Surface {
    pub fn of(path: &str) -> Option<Self> {
        match path.strip_prefix('/')?.split('/').next()? {
            "sandboxes" | "v2" | "v3" | "templates" | "default-templates" | "snapshots"
            | "volumes" | "secrets" => Some(Self::Control),
            "health" | "files" | "execute" | "contexts" => Some(Self::Envd),
            "process.Process" | "filesystem.Filesystem" => Some(Self::Rpc),
            _ => None,
        }
    }

    fn status_of(self, problem: &Problem) -> StatusCode {
        match (self, problem.code) {
            (Self::Control, _) if is_gone(problem) => StatusCode::NOT_FOUND,
            _ if is_gone(problem) => StatusCode::BAD_GATEWAY,
            (_, Some(Kind::IsADirectory | Kind::NotADirectory)) => StatusCode::BAD_REQUEST,
            (Self::Control | Self::Envd, Some(Kind::TooLarge)) => StatusCode::INSUFFICIENT_STORAGE,
            _ => problem.status,
        }
    }

    pub fn error(self, problem: &Problem) -> Value {
        match self {
            Self::Rpc => rpc_error(problem),
            _ => {
                json!({ "code": self.status_of(problem).as_u16(), "message": message_of(problem) })
            }
        }
    }

    /// Leaves alone a response that is no problem, or that a worker has reshaped.
    pub fn reshape(self, mut response: Response) -> Response {
        let Some(problem) = response.extensions_mut().remove::<Problem>() else {
            return response;
        };
        let status = self.status_of(&problem);
        let mut response = (status, Json(self.error(&problem))).into_response();
        // The clients repeat a request after 429 and 502 to 504. Only the first says that nothing was done.
        let (name, value) = match status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            _ => (header::HeaderName::from_static("should-retry"), "false"),
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}
