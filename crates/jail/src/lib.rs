//! Builds a sandbox, confirms it, and runs one command in it.
//!
//! A run has three processes. The [`supervisor`] stays outside with the clock, the streams and the
//! receipt. [`init`] builds the walls around itself from a [`plan`], reports what it reads back,
//! and starts the command only when the supervisor accepts that report.

mod cgroup;
mod channel;
mod core_dumps;
pub mod desk;
mod guard;
mod identity;
mod init;
mod parcel;
mod paths;
mod plan;
mod planted;
mod refusal;
mod rules;
mod scratch;
pub mod seccomp;
mod sockets;
mod sources;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod tree;
mod warm;

/// What a backend outside this crate has in common with the one in it.
pub mod parts {
    pub use crate::cgroup::Cgroups;
    pub use crate::channel::{receive_bytes, send_bytes};
    pub use crate::identity::Ids;
    pub use crate::init::Stream;
    pub use crate::plan::own_files::existing as own_files;
    pub use crate::plan::view::{Origin, View};
    pub use crate::plan::{Ceilings, HOSTNAME, USER, is_executable, resolve_program, variables};
    pub use crate::refusal::{Finding, Refusal, Step, confirm, off};
    pub use crate::sockets::Sockets;
    pub use crate::supervisor::controls::{arm, judge};
    pub use crate::supervisor::input::Input;
    pub use crate::supervisor::output::{Blocking, Output, spawn_relay};
    pub use crate::supervisor::{denials, take_signals};
    pub use crate::sys::{files, signal};

    pub mod planted {
        pub use crate::planted::{Projects, absolute, open, read_text};
    }
}

pub use cgroup::Nursery;
pub use plan::{Job, OnDenial, Program};
pub use supervisor::standby::Standby;
pub use supervisor::transcript::{Excerpt, Transcript};
pub use supervisor::{execute, stand_by};
pub use sys::net::resolve_without_plugins;
pub use sys::startup::{is_in_main_executable, is_privileged_exec};
pub use warm::keep_template;
