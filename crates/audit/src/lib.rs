//! Audits dev containers and agent sandboxes from their files, without running any of them.
//!
//! Imports run one way. `model` is plain data. `load` fills it in from the files, following their
//! scripts with `shell`. `analysis` works out what each container allows, `rules` judge that, and
//! `report` makes it safe to print.

mod analysis;
mod audit;
mod catalog;
mod error;
mod fix;
mod limits;
mod load;
mod loader;
mod model;
mod options;
mod osv;
mod paths;
mod report;
mod rules;
mod shell;
mod source;
mod syntax;

pub use audit::Audit;
pub use error::Error;
pub use model::Severity;
pub use options::Options;
pub use report::Format;
pub use report::data::Report;
pub use report::manual::{explain, rules_manual};
