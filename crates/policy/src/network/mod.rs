//! What a run may reach.

mod address;
pub(crate) mod groups;
mod host;
mod published;
mod settings;
mod verdict;

pub use address::Realm;
pub use host::{Host, HostRule, Name};
pub use published::Published;
pub use settings::Network;
pub(crate) use settings::check_reachable;
pub use verdict::Objection;

#[cfg(test)]
mod tests;
