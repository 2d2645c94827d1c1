//! Runs a Python job as a fork of a template: an interpreter that has made its imports.
//!
//! The fork takes on the walls by making a list of [`calls`], and becomes init's child. It is compared
//! with init through /proc, and only then is the job sent to it.
//!
//! [`in_namespaces`], it enters those that init has built. [`under_landlock`], the guard can serve only what
//! descends from init, so there the fork's own parent becomes [`init`].

mod calls;
mod confinement;
mod in_namespaces;
mod init;
mod monitor;
mod python;
mod read_back;
mod template;
mod under_landlock;

pub use monitor::{Started, Unusable, monitor_template};
pub use python::JOB_START;
pub use template::Template;
