//! The relays between a command's standard streams and its caller's.

mod input;
mod output;
mod pace;
mod pipes;
mod terminal;
mod transcript;

use fumehood_sys::channel::Fd;
use rustix::stdio::{stderr, stdin, stdout};
use serde::{Deserialize, Serialize};

pub use crate::protocol::Stream;
pub use input::{Input, Source};
pub use output::{DRAIN_GRACE, Output, Screen};
pub use pipes::{Blocking, spawn_relay};
pub use terminal::Terminal;
pub use transcript::{Excerpt, Transcript};

/// Where a command's streams come from and go to, outside.
#[derive(Debug, Serialize, Deserialize)]
pub struct Streams {
    pub input: Source,
    pub output: Fd,
    pub error: Fd,
    /// If the command is to have a terminal of its own, for those of the three that are terminals.
    pub screen: Option<Screen>,
}

impl Streams {
    pub fn of_this_process() -> std::io::Result<Self> {
        Ok(Self {
            input: Source::Shared(Fd::copy_of(stdin())?),
            output: Fd::copy_of(stdout())?,
            error: Fd::copy_of(stderr())?,
            screen: None,
        })
    }
}
