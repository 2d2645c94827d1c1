//! What a run is allowed to do, and what was observed of it. Plain data, with no I/O.

pub mod agent;
mod backend;
mod file;
mod limits;
mod network;
mod pattern;
mod policy;
mod process;
mod proposal;
mod receipt;
mod remedy;
mod rootfs;
mod scan;
pub mod srt;
mod text;
mod units;

pub use backend::Backend;
pub use file::{FileError, MAX_POLICY_BYTES, PathResolver};
pub use limits::{LimitChanges, Limits};
pub use network::{
    Endpoint, Host, HostRule, Name, Network, Objection, Published, Realm, Secret, UrlRule,
    address_forms, normalise_path,
};
pub use pattern::{Anchor, Matcher, Pattern, Position, Tier};
pub use policy::{PRESETS, Policy, check_variable_name};
pub use process::{Process, User};
pub use proposal::propose;
pub use receipt::{Control, ControlReport, Denial, Image, Outcome, Receipt, State, Traffic, Usage};
pub use remedy::Remedy;
pub use rootfs::{Rootfs, Startup, Unpacked};
pub use scan::{Finding, Scan, ScanMode, Unscanned};
pub use text::{
    closest, path_word, pathspec_word, printable, printable_json, shell_word, toml_problem,
};
pub use units::{Count, Cpus, Limit, Size, Time, ValueError};
