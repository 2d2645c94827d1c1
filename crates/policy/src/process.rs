//! How a command starts and ends.

use std::path::PathBuf;
use std::str::FromStr;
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
    pub user: User,
}

/// Who a command is inside. On the host it is the same either way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum User {
    /// An ordinary user.
    #[default]
    Sandbox,
    /// Uid 0, with no capabilities.
    Root,
}

impl FromStr for User {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match text {
            "root" | "0" | "root:root" | "0:0" => Ok(Self::Root),
            "sandbox" => Ok(Self::Sandbox),
            _ => Err(ValueError(
                "a sandbox has one user: write root or sandbox".into(),
            )),
        }
    }
}

impl Process {
    pub fn is_root(&self) -> bool {
        self.user == User::Root
    }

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
