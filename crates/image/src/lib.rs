//! Pulls container images, and keeps their layers unpacked for overlayfs.
//!
//! An image is hostile. A layer is unpacked by a process that can reach nothing but the layer's own folder,
//! and enters the cache only once its digest is verified. Such a process also decompresses and lists a local archive.

mod cache;
mod collect;
mod config;
mod digest;
mod layer;
mod local;
mod manifest;
mod pull;
mod registry;
mod source;
pub mod unpack;
mod unpacker;

pub use cache::{Cache, Held};
pub use collect::Listed;
pub use pull::{Request, find, pull};
pub use unpacker::Unpacker;
