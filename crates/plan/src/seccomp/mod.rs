//! The system call filter: rules as data, and a compiler for them.

mod allowlist;
mod compile;
mod helpers;
mod profile;
mod rules;

pub use compile::{Action, Case, Relation, Rule, Table, Test, compile};
pub use fumehood_sys::seccomp::{Instruction, SIGNATURE_CALL};
pub use helpers::{for_gate, for_template, for_unpacker};
pub use profile::{Profile, for_container};
pub use rules::{
    Options, UNLISTED, built_in, clear_set_id, pretend_to_change_ids, rule_for, table,
};
