//! The size of a command's stack, which it inherits through init or a template.

use fumehood_plan::Ceilings;
use fumehood_plan::refusal::Refusal;
use fumehood_policy::{Policy, Size};
use rustix::process::{Resource, Rlimit};

/// Changes this process's own limit.
pub fn set_limit(policy: &Policy) -> Result<(), Refusal> {
    let Some(bytes) = Ceilings::of(policy).stack else {
        return Ok(());
    };
    let maximum = rustix::process::getrlimit(Resource::Stack).maximum;
    let current = Some(bytes).filter(|bytes| *bytes != u64::MAX);
    rustix::process::setrlimit(Resource::Stack, Rlimit { current, maximum }).map_err(|_| {
        let most = Size::Bytes(maximum.unwrap_or(u64::MAX));
        Refusal::request(format!(
            "the stack cannot pass the caller's hard limit of {most}"
        ))
        .fix(format!(
            "--stack {most}, or raise the limit that `ulimit -Hs` shows"
        ))
    })
}
