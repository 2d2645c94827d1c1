//! Puts denials into words. Nothing here decides or enforces.

mod credentials;
pub mod denials;
mod events;
pub(crate) mod symptoms;

pub(crate) use events::Explainer;
