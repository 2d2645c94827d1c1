//! What the auditor knows of a project, as plain data. Loaders and analyses fill it in, and rules
//! and reports only read it.

mod advisory;
mod container;
mod credential;
mod filesystem;
mod firewall;
mod gap;
mod ignore;
mod machine;
mod mount;
mod project;
mod severity;
mod trace;
mod value;

pub use advisory::*;
pub use container::*;
pub use credential::*;
pub use filesystem::*;
pub use firewall::*;
pub use gap::*;
pub use ignore::*;
pub use machine::*;
pub use mount::*;
pub use project::*;
pub use severity::*;
pub use trace::*;
pub use value::*;
