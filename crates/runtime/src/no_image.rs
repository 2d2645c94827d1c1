//! Takes the place of `image.rs` in a build without the feature `images`.

use fumehood_plan::refusal::Refusal;
use fumehood_policy::Policy;
use fumehood_store::{Result, Store};

pub enum Held {}

/// Refuses a policy that has an image.
pub fn provide(
    policy: &mut Policy,
    _pinned: Option<&str>,
    _on_pull: Option<&dyn Fn(&str)>,
    _warnings: &mut Vec<String>,
) -> Result<Option<Held>> {
    match policy.rootfs {
        None => Ok(None),
        Some(_) => Err(Refusal::request("this program was built without images")
            .fix("turn on the fumehood crate's feature `images`")
            .into()),
    }
}

pub(crate) fn keep_for(_store: &Store, _policy: &Policy) -> Result<()> {
    Ok(())
}
