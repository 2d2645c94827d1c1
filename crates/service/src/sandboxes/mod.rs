//! Sandboxes that last between requests.
//!
//! Each is a stored sandbox, and all that is done in one is a command behind its walls: an interpreter for
//! cells, and fumehood itself for files. What such a command says is therefore hostile.

mod child;
mod contexts;
mod fault;
mod file_helper;
mod file_protocol;
mod files;
mod frames;
mod kept;
mod kernel;
mod lease;
mod owner;
mod processes;
mod registry;
mod run;
mod sandbox;
mod supervisor;
mod watch;
mod watchers;

pub use child::{Command, Input, TerminalSize};
pub use contexts::{Cell, Context};
pub use fault::{Fault, Kind};
pub use file_helper::{FILE_HELPER, help_with_files};
pub use file_protocol::{Change, ChangeKind, Entry, EntryKind};
pub use kernel::{CellEnd, CellError, CellEvent, CellResult, Language};
pub use lease::{Expiry, Id, random};
pub use processes::{Process, ProcessEvent};
pub use registry::{Holder, Registry, SandboxSettings, Wish};
pub use sandbox::{InUse, Sandbox};
