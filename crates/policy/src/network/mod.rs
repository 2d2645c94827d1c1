//! What a run may reach.

mod address;
mod endpoint;
pub(crate) mod groups;
mod host;
mod published;
mod secret;
mod settings;
mod url;
mod verdict;

pub use address::{Realm, forms as address_forms};
pub use endpoint::Endpoint;
pub use host::{Host, HostRule, Name};
pub use published::Published;
pub use secret::Secret;
pub use settings::Network;
pub(crate) use settings::check_reachable;
pub use url::{UrlRule, normalise_path};
pub use verdict::Objection;

#[cfg(test)]
mod tests;
