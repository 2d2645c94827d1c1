//! The `[process]` table.

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::fault::{Fault, PathResolver, at, unplaced};
use crate::process::{Process, User};
use crate::units::{Limit, Size, Time};

/// How the command starts and ends.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub(super) struct ProcessTable {
    /// The folder to start in. A relative one starts at the policy file's folder.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    cwd: Option<Spanned<String>>,
    /// The size of each process's main stack, such as "64m"; the caller's if left out.
    stack: Option<Limit<Size>>,
    /// At the timeout, send SIGTERM and wait this long before the kill.
    grace: Option<Limit<Time>>,
    /// Let the sandbox's processes trace each other, for debuggers and sanitizers.
    allow_ptrace: bool,
    user: Option<User>,
}

impl ProcessTable {
    pub(super) fn read(table: &Spanned<Self>, resolve: PathResolver<'_>) -> Result<Process, Fault> {
        let this = table.get_ref();
        // An absolute path may be one that only the sandbox has.
        let folder = |written: &Spanned<String>| match written.get_ref() {
            path if path.starts_with('/') => Ok(path.into()),
            path => resolve(path).map_err(at(written)),
        };
        let process = Process {
            cwd: this.cwd.as_ref().map(folder).transpose()?,
            stack: this.stack,
            grace: this.grace,
            allow_ptrace: this.allow_ptrace,
            user: this.user.unwrap_or_default(),
        };
        process.check().map_err(at(table)).map(|()| process)
    }

    /// `None` if it sets nothing.
    pub(super) fn of(process: &Process) -> Option<Self> {
        (*process != Process::default()).then(|| Self {
            cwd: (process.cwd.as_ref()).map(|folder| unplaced(folder.display().to_string())),
            stack: process.stack,
            grace: process.grace,
            allow_ptrace: process.allow_ptrace,
            user: process.is_root().then_some(User::Root),
        })
    }
}
