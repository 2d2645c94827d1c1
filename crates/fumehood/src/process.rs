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
        self.close_input();
        let mut receipt = match &self.handle {
            Ok(handle) => handle.wait()?,
            Err(refusal) => Receipt::clone(refusal),
        };
        receipt.scan = self.scan.take();
        Ok(receipt)
    }

    /// Closes its input, collects what is piped, and waits for its end.
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        self.close_input();
        Output::collect(self.stdout.take(), self.stderr.take(), || self.wait())
    }

    fn close_input(&mut self) {
        let is_killed = self.handle.as_ref().is_ok_and(handle::Process::is_killed);
        self.stdin.take_if(|_| !is_killed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Its streams stay open until it has ended, so that it cannot end by itself first.
        let _ = (self.handle.as_ref()).map(|handle| handle.kill().and_then(|()| handle.wait()));
    }
}
