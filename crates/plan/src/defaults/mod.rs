//! The settings that packages installed in /etc.
//!
//! A file there is shown if it still has the digest that the package manager recorded for it, and anyone
//! may read it. So it holds nothing that is this host's own.

mod cache;
mod index;
mod packages;
mod show;

pub use cache::folders as caches;
pub use show::expose;
