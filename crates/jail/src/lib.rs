//! Builds a sandbox, confirms it, and runs commands in it.
//!
//! The supervisor stays outside, and holds the [`Sandbox`]: the limits, the streams and the receipts.
//! Init builds the walls around itself from a plan, and reports what it reads back. It starts a command
//! only when the supervisor, having accepted that report, sends one.

mod backend;
pub mod cgroup;
mod core_dumps;
pub mod exec;
pub mod explain;
pub mod findings;
mod gate;
pub mod identity;
mod init;
pub mod interrupt;
pub mod limits;
mod protocol;
pub mod remote;
pub mod resident;
mod run;
mod sandbox;
mod scratch;
pub mod signals;
pub mod sockets;
mod sources;
pub mod spawner;
mod stack;
pub mod streams;
pub mod warm;

pub use init::fetch::send as fetch_files;
pub use protocol::Fetched;
pub use run::{Job, run, run_in, setup_for};
pub use sandbox::{Event, Observers, Sandbox, Setup};
