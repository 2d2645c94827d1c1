//! What a service and a supervisor say to each other about a sandbox that is made ahead of its job.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::channel::End;
pub use crate::channel::pair;
pub use crate::parcel::Parcel;

pub type ServiceEnd = End<ToSupervisor, FromSupervisor>;
pub type DeskEnd = End<FromSupervisor, ToSupervisor>;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSupervisor {
    /// Carries the [`Parcel`], and starts the clock.
    Deliver { timeout: Option<Duration> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSupervisor {
    /// Every control but the clock is confirmed.
    Ready,
    Fetched(Fetched),
    /// Carries the template's socket, and its user namespace if it has one.
    Template(Result<TemplateFacts, Unusable>),
}

/// A file that the job asked to have back. It carries its descriptor, unless it was skipped.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    pub path: String,
    pub skipped: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TemplateFacts {
    /// Where in a fork's memory its list of calls will be.
    pub buffer: u64,
    /// The top-level modules that it has imported.
    pub modules: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Unusable {
    /// A module that the operator named could not be imported.
    Import(String),
    Other(String),
}

/// What the service decides for a sandbox, beside its job.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Arrangement {
    /// The v2 cgroup that the service has emptied for its runs.
    pub nursery: Option<PathBuf>,
    /// The [`TemplateFacts::buffer`] of the template to fork the command from.
    pub template_buffer: Option<u64>,
}
