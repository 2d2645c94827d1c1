//! The system call filter: rules as data, and a compiler for them.

mod allowlist;
mod compile;
mod helpers;
mod profile;
mod rules;

pub use compile::{Action, Case, Relation, Rule, Table, Test, compile};
pub use fumehood_sys::seccomp::{Instruction, SIGNATURE_CALL};
pub use helpers::{for_gate, for_template};
pub use profile::{Profile, for_container};
pub use rules::{Options, UNLISTED, built_in, rule_for, table};
