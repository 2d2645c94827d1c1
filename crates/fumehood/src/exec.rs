//! Describes a command for a sandbox that exists already.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use crate::stdio::Stdio;

/// One command for a [`Sandbox`](crate::Sandbox). What is not set here is as the sandbox has it.
#[derive(Debug, Clone)]
pub struct Exec {
    pub(crate) words: Vec<OsString>,
    pub(crate) directory: Option<OsString>,
    pub(crate) variables: Vec<(OsString, Option<OsString>)>,
    pub(crate) timeout: Option<Option<Duration>>,
    pub(crate) streams: [Option<Stdio>; 3],
}

impl Exec {
    /// A program on the sandbox's `PATH`, or at a path that the sandbox can see.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            words: vec![program.as_ref().into()],
            directory: None,
            variables: Vec::new(),
            timeout: None,
            streams: [None; 3],
        }
    }

    pub(crate) fn order(&self, policy: &fumehood_policy::Policy) -> fumehood_jail::exec::Exec {
        fumehood_jail::exec::Exec {
            words: self.words.clone(),
            directory: self.directory.clone(),
            variables: self.variables.clone(),
            timeout: (self.timeout).unwrap_or(policy.limits.timeout.map(|time| time.0)),
            ..Default::default()
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.words
            .extend(arguments.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Sets the folder that it starts in. A relative one is taken from the sandbox's own.
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.directory = Some(folder.as_ref().into());
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables
            .push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    /// Removes an environment variable.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.as_ref().into(), None));
        self
    }

    /// Limits its time on the clock, in place of the policy's limit. `None` lifts that.
    pub fn timeout(&mut self, time: impl Into<Option<Duration>>) -> &mut Self {
        self.timeout = Some(time.into());
        self
    }

    /// Sets standard input.
    pub fn stdin(&mut self, stream: Stdio) -> &mut Self {
        self.streams[0] = Some(stream);
        self
    }

    /// Sets standard output.
    pub fn stdout(&mut self, stream: Stdio) -> &mut Self {
        self.streams[1] = Some(stream);
        self
    }

    /// Sets standard error.
    pub fn stderr(&mut self, stream: Stdio) -> &mut Self {
        self.streams[2] = Some(stream);
        self
    }
}
