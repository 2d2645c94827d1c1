//! What the auditor knows of a project, as plain data. Loaders and analyses fill it in, and rules
//! and reports only read it.

mod access;
mod account;
mod advisory;
mod aside;
mod container;
mod credential;
mod filesystem;
mod firewall;
mod gap;
mod guard;
mod ignore;
mod launch;
mod machine;
mod mount;
mod project;
mod proxy;
mod recipe;
mod severity;
mod sudo;
mod trace;
mod value;

pub use access::*;
pub use account::*;
pub use advisory::*;
pub use aside::*;
pub use container::*;
pub use credential::*;
pub use filesystem::*;
pub use firewall::*;
pub use gap::*;
pub use guard::*;
pub use ignore::*;
pub use launch::*;
pub use machine::*;
pub use mount::*;
pub use project::*;
pub use proxy::*;
pub use recipe::*;
pub use severity::*;
pub use sudo::*;
pub use trace::*;
pub use value::*;
