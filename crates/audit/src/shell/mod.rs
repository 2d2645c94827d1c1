//! Follows shell code without running it.
//!
//! The interpreter knows the values that the project's files fix, and tracks where the others
//! came from. It takes the branch that a known condition selects and both branches of any other,
//! and leaves a trace of the commands that would run.

mod builtins;
mod condition;
mod expand;
mod getopt;
mod glob;
pub mod interpreter;
mod launch;
mod launcher;
mod read;
mod settings;
pub mod sudoers;
mod tasks;
mod tools;
mod wrappers;
