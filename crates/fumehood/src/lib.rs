//! Run untrusted code inside walls that the Linux kernel enforces, with a receipt of what held.
//!
//! ```
//! use fumehood::{Command, Control, Policy, State};
//!
//! let output = Command::new("echo").arg("hello").policy(Policy::strict()).output()?;
//! assert!(output.receipt.outcome.success());
//! assert_eq!(output.stdout, b"hello\n");
//! assert_eq!(output.receipt.controls[&Control::Network].state, State::Enforced);
//! # std::io::Result::Ok(())
//! ```
//!
//! A control that cannot be confirmed stops the run before the command starts, and the receipt's
//! outcome is then [`Outcome::Refused`].
//!
//! A [`Sandbox`] lasts, and runs any number of commands. A [`StoredSandbox`] outlasts its caller too, and
//! can keep its changes for review.
//!
//! Each sandbox is supervised by a fresh copy of the calling executable, which this crate takes over
//! before `main`. So the caller is never forked and may have any number of threads, and there is
//! nothing to install. The calls block: from async code, use `spawn_blocking`.

#![warn(missing_docs)]

mod child;
mod command;
mod exec;
mod output;
mod policy;
mod process;
mod sandbox;
mod stdio;
mod stored;

pub use child::Child;
pub use command::Command;
pub use exec::Exec;
pub use fumehood_policy::{
    Backend, Control, ControlReport, Denial, Finding, Image, Outcome, Receipt, Scan, State,
    Traffic, Unscanned, Usage,
};
pub use fumehood_runtime::stored::{
    Applied, Change, ChangeKind, Commit, Diff, Error as StoreError, Undone,
};
pub use output::Output;
pub use policy::{Policy, PolicyError};
pub use process::Process;
pub use sandbox::{CreateError, Sandbox};
pub use stdio::Stdio;
pub use stored::StoredSandbox;
