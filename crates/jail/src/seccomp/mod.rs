//! The system call filter: rules as data, and a compiler for them.

mod allowlist;
mod compile;
mod profile;
mod rules;

pub use compile::{Action, Case, Instruction, Relation, Rule, Table, Test, compile};
pub use profile::{PROFILE_SIGNATURE_CALL, Profile, for_container};
pub use rules::{Options, SIGNATURE_CALL, SIGNATURE_ERRNO, UNLISTED, built_in, table};
