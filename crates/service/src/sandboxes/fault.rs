//! Why something could not be done in a sandbox that lasts.

use std::io;

use fumehood_runtime::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::task;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Code")]
pub enum Kind {
    Invalid,
    NoSuchSandbox,
    /// Its worker does not answer.
    SandboxLost,
    /// A file, a process or a context.
    NotFound,
    AlreadyExists,
    PermissionDenied,
    IsADirectory,
    NotADirectory,
    TooLarge,
    /// It may fit once something else has gone.
    Full,
    /// The sandbox, or the process, ended meanwhile.
    Stopped,
    Unavailable,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault {
            kind: self,
            message: message.into(),
        }
    }
}

impl Fault {
    /// The same for one that never was, has expired, or is another client's.
    pub fn no_such_sandbox() -> Self {
        Kind::NoSuchSandbox
            .because("the sandbox was not found: it may have been deleted, or have expired")
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Kind::Full.because("the server's disk is full"),
            _ => Kind::Failed.because(error.to_string()),
        }
    }
}

impl From<stored::Error> for Fault {
    fn from(error: stored::Error) -> Self {
        match error {
            stored::Error::Missing(_) => Self::no_such_sandbox(),
            stored::Error::Io(error) => error.into(),
            other => Kind::Unavailable.because(other.to_string()),
        }
    }
}

impl From<task::Error> for Fault {
    fn from(error: task::Error) -> Self {
        let kind = match error {
            task::Error::Invalid(_) => Kind::Invalid,
            task::Error::Unavailable(_) => Kind::Unavailable,
            task::Error::Failed(_) => Kind::Failed,
        };
        kind.because(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Fault {
    fn from(_: tokio::task::JoinError) -> Self {
        Kind::Unavailable.because("the service is stopping")
    }
}
