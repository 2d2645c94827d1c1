//! Runs a Python job as a fork of a template: an interpreter that has made its imports.
//!
//! The fork takes on the walls by making a list of [`calls`], and becomes init's child. It is compared
//! with init through /proc, and only then is the job sent to it.
//!
//! [`in_namespaces`], it enters those that init has built. [`on_host`], the guard can serve only what
//! descends from init, so there the fork's own parent becomes [`init`].

mod calls;
mod in_namespaces;
mod init;
mod keeper;
mod likeness;
mod on_host;
mod python;
mod quarters;
mod template;

pub use keeper::{Started, Unusable, keep_template};
pub use python::JOB_START;
pub use template::Template;
