//! The flags for how a command starts and ends.

use std::path::{Path, PathBuf};

use fumehood_policy::{Limit, Policy, Size, Time, User};
use fumehood_runtime::load::resolve_path;

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "The process")]
pub struct ProcessOptions {
    /// Start in this folder of the sandbox
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Each process's main stack, such as 64m, or none for no limit
    #[arg(long, value_name = "SIZE")]
    stack: Option<Limit<Size>>,
    /// At the timeout, send SIGTERM and wait this long before the kill
    #[arg(long, value_name = "DUR")]
    grace: Option<Limit<Time>>,
    /// Let the sandbox's processes trace each other, for debuggers and sanitizers
    #[arg(long)]
    allow_ptrace: bool,
    /// With root, be uid 0 inside, with no more power over the host
    #[arg(long, value_name = "root|sandbox")]
    user: Option<User>,
}

impl ProcessOptions {
    /// Call it once the policy has its grants.
    pub fn apply(self, policy: &mut Policy) {
        let cwd = (self.cwd).map(|folder| in_a_grant(&folder, policy).unwrap_or(folder));
        let process = &mut policy.process;
        process.cwd = cwd.or(process.cwd.take());
        process.stack = self.stack.or(process.stack);
        process.grace = self.grace.or(process.grace);
        process.user = self.user.unwrap_or(process.user);
        process.allow_ptrace |= self.allow_ptrace;
    }
}

/// What a path means from the caller's folder, if the command can see that.
fn in_a_grant(folder: &Path, policy: &Policy) -> Option<PathBuf> {
    let typed = resolve_path(Path::new("."), folder).ok()?;
    let real = typed.canonicalize().ok()?;
    let grants = (policy.read.iter().chain(&policy.write)).chain(&policy.workspace);
    let mut grants = grants.flat_map(|grant| grant.canonicalize());
    grants.any(|grant| real.starts_with(grant)).then_some(typed)
}
