//! What a front and a worker say to each other.

use serde::{Deserialize, Serialize};

use crate::task::{Done, Error, Runtime, Task};

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Run(Box<Task>),
    Runtimes,
    /// A worker of version 0.1.0 cannot read this, and so cannot run the task with a part ignored.
    RunInFull(Box<Task>),
}

impl Question {
    pub fn of(task: Task) -> Self {
        let is_new = task.grading.is_some() || task.cwd.is_some() || task.client.has_ceilings();
        if is_new {
            Self::RunInFull(task.into())
        } else {
            Self::Run(task.into())
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Done(Box<Done>),
    Runtimes(Vec<Runtime>),
    Error(Error),
}
