//! Shares jobs between machines through NATS JetStream.
//!
//! A job stays in its stream until a worker has stored the answer, so it runs at least once. The
//! front end takes the first answer to each job and drops any other, so it is answered once.

mod front;
mod link;
mod worker;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::task::{Done, Error, Runtime, Task};
pub use front::Front;
pub use worker::work;

pub struct QueueSettings {
    /// One or more, joined by commas. The first may hold a user and password, or a token.
    pub url: String,
    pub credentials: Option<PathBuf>,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

#[derive(Serialize, Deserialize)]
enum Question {
    Run(Box<Task>),
    Runtimes,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Done(Box<Done>),
    Runtimes(Vec<Runtime>),
    Error(Error),
}
