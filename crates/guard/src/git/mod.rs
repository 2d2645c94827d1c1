//! Writes in a git folder. The host's git reads all of it later, so only what its layout lists may be
//! written, and the files that can name a program or a path are judged by their contents.

mod address;
pub mod checkout;
mod config;
mod contents;
mod difference;
mod draft;
mod harmless;
mod index;
mod lifetime;
mod names;
mod pack;
mod pointer;
mod racy;
mod refspec;
mod reftable;
mod sealed;
pub mod store;

pub use draft::{DRAFT_CALLS, DRAFT_DESCRIPTOR, Drafts};
pub use names::{
    allow_arrival, allow_change, allow_new, allow_removal, has_made, has_removed, rename,
};
pub use sealed::Arrival;
