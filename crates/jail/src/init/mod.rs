//! The first process of a sandbox. It builds the walls around itself, so what it reads back about
//! itself holds for the commands that inherit them. A [backend](crate::backend) puts these steps in order.

pub mod cgroup_mounts;
mod context;
pub mod fetch;
mod image;
pub mod landlock;
mod launcher;
pub mod layers;
pub mod lockdown;
mod masks;
pub mod namespaces;
pub mod overlay;
pub mod privileges;
mod reaper;
pub mod root;
pub mod root_evidence;
pub mod routes;
pub mod shared_root;
pub mod stdio;
pub mod stored;

pub use context::{Inheritance, Init, main};
pub use launcher::Launcher;
pub use reaper::Reaper;
