//! What a front and a worker say to each other.

use serde::{Deserialize, Serialize};

use crate::task::{Done, Error, Runtime, Task};

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Run(Box<Task>),
    Runtimes,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Done(Box<Done>),
    Runtimes(Vec<Runtime>),
    Error(Error),
}
