//! Builds a sandbox, confirms it, and runs one command in it.
//!
//! A run has three processes. The [`supervisor`] stays outside with the clock, the streams and the
//! receipt. [`init`] builds the walls around itself from a [`plan`], reports what it reads back,
//! and starts the command only when the supervisor accepts that report.

mod cgroup;
mod channel;
mod guard;
mod identity;
mod init;
mod plan;
mod refusal;
mod rules;
pub mod seccomp;
mod sources;
mod supervisor;
#[allow(unsafe_code)]
mod sys;

pub use plan::{Job, OnDenial, Program};
pub use supervisor::execute;
pub use supervisor::transcript::{Excerpt, Transcript};
pub use sys::startup::{is_in_main_executable, is_privileged_exec};
