//! What a run is allowed to do, and what was observed of it. Plain data, with no I/O.

mod file;
mod limits;
mod policy;
mod receipt;
mod text;
mod units;

pub use file::{FileError, MAX_POLICY_BYTES, PathResolver};
pub use limits::{LimitChanges, Limits};
pub use policy::{Backend, PRESETS, Policy, check_variable_name};
pub use receipt::{Control, ControlReport, Denial, Outcome, Receipt, State, Usage};
pub use text::{closest, printable, shell_word};
pub use units::{Count, Cpus, Limit, Size, Time, ValueError};
