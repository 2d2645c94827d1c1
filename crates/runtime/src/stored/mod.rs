//! Sandboxes that last: their files are in the store, and each that runs has a supervisor of its own.

mod connection;
mod create;
mod review;
mod revise;
pub mod served;
mod start;

pub use connection::Connection;
pub(crate) use create::run_in_the_store;
pub use create::{create, fork, remove, run_under_review};
pub use fumehood_store::review::{Applied, Change, ChangeKind, Commit, Diff, Undone};
pub use fumehood_store::{Agent, Error, Progress, Result, Store, Stored, base_urls, json};
pub use review::{apply, diff, pending, undo};
pub use revise::{allow, begin_session, end_session};
pub use start::{connect, lock, stop};
