//! The files of sandboxes that last, and the way from a private copy to the project.
//!
//! A sandbox has written much of what is here. So no link in it is followed, nothing in it is run, and
//! git never takes a folder of it for a repository.

pub mod base_urls;
mod copy;
mod create;
mod error;
pub mod json;
mod record;
pub mod review;
mod sandbox;
mod sealed;
mod store;
mod tree;

pub use copy::Progress;
pub use create::Layout;
pub use error::{Doing, Error, Result};
pub use record::Agent;
pub use record::Record;
pub use sandbox::{Busy, Stored};
pub use sealed::Sealed;
pub use store::{Store, random_id};
