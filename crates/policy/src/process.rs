//! How a command starts and ends.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Limit, Size, Time, ValueError};

/// fumehood's own processes have the same limit.
const LEAST_STACK_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// As the sandbox sees it. A relative one is taken from where the command would otherwise start.
    pub cwd: Option<PathBuf>,
    /// `None` leaves the caller's.
    pub stack: Option<Limit<Size>>,
    /// How long after the timeout's SIGTERM the kill comes. Without it there is no SIGTERM.
    pub grace: Option<Limit<Time>>,
    pub allow_ptrace: bool,
}

impl Process {
    pub fn grace(&self) -> Option<Duration> {
        Some(self.grace?.0?.0)
    }

    pub(crate) fn check(&self) -> Result<(), ValueError> {
        match self.stack {
            Some(Limit(Some(Size::Bytes(bytes @ ..LEAST_STACK_BYTES)))) => {
                Err(ValueError(format!(
                    "a stack of {bytes} bytes is below the least, {}: give a unit, as in 64m",
                    Size::Bytes(LEAST_STACK_BYTES)
                )))
            }
            _ => Ok(()),
        }
    }
}
