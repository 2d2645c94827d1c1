//! Describes a run and starts it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use fumehood_jail::{Job, Program};
use fumehood_policy::{Receipt, Size};

use crate::child::{Child, Output};
use crate::helper::{self, Order};
use crate::policy::Policy;

/// What [`Command::output`] collects at most, if the policy sets no limit.
const COLLECTED_OUTPUT: Size = Size::mebibytes(64);

/// Where a standard stream leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stdio {
    /// To the caller's own, through a relay.
    Inherit,
    /// Nowhere.
    Null,
    /// To a pipe in [`Child`].
    Piped,
}

impl Stdio {
    fn for_helper(self) -> std::process::Stdio {
        match self {
            Self::Inherit => std::process::Stdio::inherit(),
            Self::Null => std::process::Stdio::null(),
            Self::Piped => std::process::Stdio::piped(),
        }
    }
}

/// A sandboxed counterpart of [`std::process::Command`].
///
/// An `Err` means that the supervisor could not be started or heard. Everything else, a refusal or
/// a missing program included, is an outcome in the [`Receipt`].
#[derive(Debug, Clone)]
pub struct Command {
    job: Job,
    streams: [Option<Stdio>; 3],
}

impl Command {
    /// A program on `PATH`, or at a path that the sandbox can see.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::of(Program::Command(program.as_ref().into()))
    }

    /// A host file, which is copied in and run by its `#!` line or its extension.
    pub fn script(path: impl AsRef<Path>) -> Self {
        Self::of(Program::Script(path.as_ref().into()))
    }

    fn of(program: Program) -> Self {
        Self {
            job: Job {
                policy: Policy::default().0,
                program,
                arguments: Vec::new(),
                transcript: None,
                on_denial: None,
            },
            streams: [None; 3],
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.job.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    /// Replaces the policy.
    pub fn policy(&mut self, policy: Policy) -> &mut Self {
        self.job.policy = policy.0;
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

    /// Starts the run. Streams that were not set are inherited.
    pub fn spawn(&self) -> io::Result<Child> {
        start(
            &self.job,
            self.streams.map(|stream| stream.unwrap_or(Stdio::Inherit)),
        )
    }

    /// Runs to the end. Streams that were not set are inherited.
    pub fn status(&self) -> io::Result<Receipt> {
        self.spawn()?.wait()
    }

    /// Runs to the end with no input, and collects the output: at most 64 MiB, unless the policy
    /// has an output limit of its own.
    pub fn output(&self) -> io::Result<Output> {
        let mut job = self.job.clone();
        job.policy.limits.output.get_or_insert(COLLECTED_OUTPUT);
        let [stdin, stdout, stderr] = self.streams;
        let streams = [
            stdin.unwrap_or(Stdio::Null),
            stdout.unwrap_or(Stdio::Piped),
            stderr.unwrap_or(Stdio::Piped),
        ];
        start(&job, streams)?.wait_with_output()
    }
}

fn start(job: &Job, [stdin, stdout, stderr]: [Stdio; 3]) -> io::Result<Child> {
    let (input, writer): (OwnedFd, Option<OwnedFd>) = match stdin {
        Stdio::Inherit => (io::stdin().as_fd().try_clone_to_owned()?, None),
        Stdio::Null => (File::open("/dev/null")?.into(), None),
        Stdio::Piped => io::pipe().map(|(reader, writer)| (reader.into(), Some(writer.into())))?,
    };
    let (helper, socket) = helper::spawn(
        &Order::Run(Cow::Borrowed(job)),
        &[input.as_fd()],
        stdout.for_helper(),
        stderr.for_helper(),
    )?;
    Ok(Child::new(helper, socket, writer.map(Into::into)))
}
