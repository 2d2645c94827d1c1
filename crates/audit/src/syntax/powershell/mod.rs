//! Rewrites a PowerShell script as the nearest bash, with each word still at its own place.

mod statements;
mod tokens;
mod values;

pub use statements::to_bash;
