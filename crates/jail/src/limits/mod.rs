//! The limits on a whole sandbox, as the supervisor keeps them.

mod evidence;
mod folder;
mod idle;
mod meter;
mod sampler;
mod stillness;
mod stored;

pub use evidence::{arm, new_timer};
pub(crate) use evidence::{confirm_outside, limit_cgroups};
pub(crate) use meter::{Meter, QUIET, RESTING_INTERVAL};
pub(crate) use sampler::Sampler;
