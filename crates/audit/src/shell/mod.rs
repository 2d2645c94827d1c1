//! Follows shell code without running it.
//!
//! The interpreter knows the values that the project's files fix, and tracks where the others
//! came from. It takes the branch that a known condition selects and both branches of any other,
//! and leaves a [`Trace`] of the commands that would run.

mod ast;
mod builtins;
mod condition;
mod expand;
mod filesystem;
mod interpreter;
mod launch;
mod parse;
mod parse_word;
mod tasks;
mod tools;
mod trace;
mod value;

pub use filesystem::{Content, FileSystem};
pub use interpreter::{Context, Machine, Program};
pub use parse::Scripts;
pub use tools::lets_anyone_write;
pub use trace::{Event, Hook, Invocation, Phase, option};
pub use value::{Origin, UNKNOWN, Value, is_host_name};
