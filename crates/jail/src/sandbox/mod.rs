//! A sandbox as the supervisor holds it: confirmed walls, and the commands that run in them.

mod command;
mod create;
mod kept;
mod supervise;

pub use command::Observers;
pub use create::Setup;
pub(crate) use kept::Kept;
pub use supervise::{Event, Sandbox};
