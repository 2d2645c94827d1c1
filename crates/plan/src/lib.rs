//! Resolves a policy against this host into a [`Plan`], which is plain data. It reads the host, and
//! writes only its caches.

mod ceilings;
pub mod defaults;
mod directory;
pub mod environment;
pub mod executable;
mod home;
pub mod image;
pub mod lookout;
pub mod machine;
pub mod mounts;
pub mod names;
mod network;
pub mod own_files;
pub mod packages;
pub mod paths;
mod plan;
pub mod planted;
pub mod presence;
pub mod program;
pub mod refusal;
pub mod review;
pub mod rules;
pub mod seccomp;
pub mod storage;
mod system;
mod toolchains;
pub mod trust;
pub mod view;
mod workspace;

pub use ceilings::Ceilings;
pub use plan::{Plan, Purpose, Traps};
pub use program::Program;
