//! Custom profiles in Docker's format, which stack on the built-in filter.

mod export;
mod format;
mod stack;

pub use export::for_container;
pub use stack::Profile;

#[cfg(test)]
mod tests;
