//! The commands for sandboxes that last.

pub mod apply;
pub mod create;
pub mod diff;
pub mod exec;
pub mod list;
mod pager;
pub mod say;
