//! Describes a run and starts it.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use fumehood_jail::Job;
use fumehood_plan::Program;
use fumehood_policy::Receipt;
use fumehood_runtime::handle::Process;
use fumehood_runtime::helper::{self, Order};

use crate::child::Child;
use crate::output::{COLLECTED_OUTPUT, Output};
use crate::policy::Policy;
use crate::stdio::{Stdio, chosen_or};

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
            self.job.clone(),
            chosen_or(self.streams, [Stdio::Inherit; 3]),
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
        start(job, chosen_or(self.streams, Stdio::COLLECTED))?.wait_with_output()
    }
}

fn start(job: Job, [stdin, stdout, stderr]: [Stdio; 3]) -> io::Result<Child> {
    let job = serde_json::to_string(&job)?;
    let (input, writer) = stdin.open(io::stdin(), true)?;
    let (process, replies) = Process::expect()?;
    let helper = helper::spawn(
        Order::Run {
            job,
            input,
            replies,
        },
        stdout.for_helper(),
        stderr.for_helper(),
    )?;
    Ok(Child::new(helper, process, writer.map(Into::into)))
}
