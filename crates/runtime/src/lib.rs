//! Starts supervisors and talks to them, and runs a command natively or in a container.

mod docker;
pub mod handle;
pub mod helper;
#[cfg_attr(not(feature = "images"), path = "no_image.rs")]
pub mod image;
pub mod job;
pub mod load;
mod order;
mod qinglong;
mod run;
pub mod scan;
pub mod spawner;
pub mod stored;
pub mod template;

pub use run::run_in_this_process;
