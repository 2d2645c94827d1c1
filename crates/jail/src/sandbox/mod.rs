//! A sandbox as the supervisor holds it: confirmed walls, and the commands that run in them.

mod command;
mod create;
mod supervise;

pub use command::Observers;
pub use create::Setup;
pub use supervise::{Event, Sandbox};
