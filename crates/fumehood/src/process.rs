//! A command in progress in a sandbox that lasts.

use std::io;
use std::process::{ChildStderr, ChildStdin, ChildStdout};

use fumehood_policy::{Receipt, Scan};
use fumehood_runtime::handle;

use crate::output::Output;

/// A command in a [`Sandbox`](crate::Sandbox). Dropping it while it runs kills it.
///
/// Its streams end with it. What its descendants print later is discarded.
#[derive(Debug)]
pub struct Process {
    /// The command's input, if it is piped.
    pub stdin: Option<ChildStdin>,
    /// The command's output, if it is piped.
    pub stdout: Option<ChildStdout>,
    /// The command's errors, if they are piped.
    pub stderr: Option<ChildStderr>,
    /// The receipt, if the policy's scan refused it.
    pub(crate) handle: Result<handle::Process, Box<Receipt>>,
    pub(crate) scan: Option<Scan>,
}

impl Process {
    /// Kills it and all its descendants, and no other command. There is still a receipt to wait for.
    pub fn kill(&self) -> io::Result<()> {
        self.handle.as_ref().map_or(Ok(()), handle::Process::kill)
    }

    /// Closes its input and waits for its end. Piped output must be read meanwhile.
    pub fn wait(mut self) -> io::Result<Receipt> {
        self.stdin = None;
        let mut receipt = self
            .handle
            .map_or_else(|refusal| Ok(*refusal), |handle| handle.wait())?;
        receipt.scan = self.scan;
        Ok(receipt)
    }

    /// Closes its input, collects what is piped, and waits for its end.
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        self.stdin = None;
        Output::collect(self.stdout.take(), self.stderr.take(), || self.wait())
    }
}
