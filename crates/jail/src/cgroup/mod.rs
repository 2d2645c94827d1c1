//! Limits on the whole tree, through cgroups beneath the one that fumehood was started in.

mod group;
mod memory;
mod place;
mod scope;
mod set;
mod unit;

pub use place::ParentCgroup;
pub use set::Cgroups;
