//! A run in progress.

use std::io;
use std::process::{ChildStderr, ChildStdin, ChildStdout};

use fumehood_policy::Receipt;
use fumehood_runtime::handle::Process;

use crate::output::Output;

/// A running sandbox. Dropping it, or the caller's death, ends everything inside.
#[derive(Debug)]
pub struct Child {
    /// The command's input, if it is piped.
    pub stdin: Option<ChildStdin>,
    /// The command's output, if it is piped.
    pub stdout: Option<ChildStdout>,
    /// The command's errors, if they are piped.
    pub stderr: Option<ChildStderr>,
    helper: std::process::Child,
    process: Process,
}

impl Child {
    pub(crate) fn new(
        mut helper: std::process::Child,
        process: Process,
        stdin: Option<ChildStdin>,
    ) -> Self {
        Self {
            stdin,
            stdout: helper.stdout.take(),
            stderr: helper.stderr.take(),
            helper,
            process,
        }
    }

    /// The supervisor's process id. A signal such as SIGTERM sent to it reaches the command.
    pub fn id(&self) -> u32 {
        self.helper.id()
    }

    /// Kills everything in the sandbox. There is still a receipt to wait for.
    pub fn kill(&self) -> io::Result<()> {
        self.process.kill()
    }

    /// Closes the command's input and waits for the end. Piped output must be read meanwhile.
    pub fn wait(mut self) -> io::Result<Receipt> {
        self.stdin.take_if(|_| !self.process.is_killed());
        self.process.wait()
    }

    /// Closes the command's input, collects what is piped, and waits for the end.
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        self.stdin.take_if(|_| !self.process.is_killed());
        Output::collect(self.stdout.take(), self.stderr.take(), || {
            self.process.wait()
        })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        (self.stdout, self.stderr) = (None, None);
        let _ = self.process.kill();
        let _ = self.helper.wait();
    }
}
