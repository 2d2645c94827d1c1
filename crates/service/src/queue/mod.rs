//! Shares jobs between machines through NATS JetStream.
//!
//! A job stays in its stream until a worker has stored the answer, so it runs at least once. The
//! front end takes the first answer to each job and drops any other, so it is answered once.

mod connect;
mod front;
mod health;
mod link;
mod messages;
mod objects;
mod streams;
mod worker;

pub use connect::QueueSettings;
pub use front::Front;
pub use worker::work;
