//! The commands for sandboxes that last.

pub mod allow;
pub mod apply;
pub mod attend;
pub mod create;
pub mod diff;
pub mod exec;
pub mod list;
mod pager;
