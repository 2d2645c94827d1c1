//! Path patterns, as in `--hide` and `--protect`.

mod matcher;
mod sieve;
mod syntax;

pub use matcher::{Matcher, Position, Tier};
pub use syntax::{Anchor, Pattern};

#[cfg(test)]
mod tests;
