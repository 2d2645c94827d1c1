//! Shares jobs between machines through NATS JetStream.
//!
//! A job stays in its stream until a worker has stored the answer, so it runs at least once. The
//! front end takes the first answer to each job and drops any other, so it is answered once.
//!
//! A request for a sandbox that lasts is not stored. It is an `exchange` with the worker that has the sandbox.

mod attend;
mod connect;
mod exchange;
mod forward;
mod front;
mod health;
mod link;
mod messages;
mod objects;
mod roster;
mod streams;
mod worker;

pub use connect::QueueSettings;
pub use exchange::Caller;
pub use forward::{Worker, Workers};
pub use front::Front;
pub use worker::work;
