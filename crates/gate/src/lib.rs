//! The gate: resolves names and makes connections on a sandbox's behalf.
//!
//! The gate is no wall. A sandbox has no way out of its own, and the gate adds the ways that the
//! policy allows, so whatever goes wrong with it leaves the network closed.
//!
//! It works on descriptors. A backend with a network namespace gets them from [`namespace`], and
//! one without from [`handover`].

mod admission;
mod dial;
mod forward;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gate;
pub mod handover;
mod hello;
mod http;
mod inside;
mod ledger;
mod link;
mod lookup;
pub mod namespace;
mod narrowed;
mod proxy;
mod published;
mod relay;
mod route;
mod stand_in;
mod stub;

pub use gate::{FromGate, Gate, StartError, ToGate};
pub use http::Interception;
pub use inside::Inside;
pub use link::link;
pub use published::mark;
pub use stand_in::{OWN_V4, OWN_V6};
