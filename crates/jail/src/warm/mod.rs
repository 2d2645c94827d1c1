//! Runs a Python job as a fork of a template: an interpreter that has made its imports.
//!
//! Init builds and confirms the walls as for any job. The fork then takes on those very walls, by
//! making a list of [`calls`] that the supervisor writes, and becomes init's child. The supervisor
//! compares the [`fork`] with init through /proc, and only then asks for the job.

mod calls;
mod fork;
mod keeper;
mod template;

pub use keeper::{Started, Unusable, keep_template};
pub use template::Template;
