//! Resolves a policy against this host into a [`Plan`], which is plain data. It reads the host, and
//! creates only a kept cache's folder.

mod ceilings;
pub mod environment;
pub mod executable;
pub mod lookout;
pub mod mounts;
pub mod names;
mod network;
pub mod own_files;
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
pub mod view;
mod workspace;

pub use ceilings::Ceilings;
pub use plan::{Plan, Purpose, Traps};
pub use program::Program;
