//! The system call filter: rules as data, and a compiler for them.

mod allowlist;
mod compile;
mod rules;

pub use compile::{Action, Case, Instruction, Rule, Table, Test, compile};
pub use rules::{Options, SIGNATURE_CALL, SIGNATURE_ERRNO, built_in};
