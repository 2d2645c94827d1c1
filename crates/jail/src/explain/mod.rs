//! Puts denials into words. Nothing here decides or enforces.

pub mod denials;
mod events;

pub(crate) use events::Explainer;
