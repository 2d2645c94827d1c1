//! A command in progress in a sandbox that lasts.

use std::io;
use std::process::{ChildStderr, ChildStdin, ChildStdout};

use fumehood_jail::exec::Exec as Order;
use fumehood_jail::streams::{Source, Streams};
use fumehood_policy::{Policy, Receipt, Scan};
use fumehood_runtime::handle::Running;
use fumehood_runtime::scan;

use crate::exec::Exec;
use crate::output::Output;
use crate::stdio::{Stdio, chosen_or};

/// A command in a [`Sandbox`](crate::Sandbox) or a [`StoredSandbox`](crate::StoredSandbox). Dropping it while it runs kills it.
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
    handle: Result<Box<dyn Running>, Box<Receipt>>,
    scan: Option<Scan>,
}

impl Process {
    /// `usual` are the streams where `exec` has chosen none.
    pub(crate) fn start(
        policy: &Policy,
        exec: &Exec,
        usual: [Stdio; 3],
        output_limit: Option<u64>,
        send: impl FnOnce(Order, Streams) -> io::Result<Box<dyn Running>>,
    ) -> io::Result<Self> {
        let [for_input, for_output, for_error] = chosen_or(exec.streams, usual);
        let (input, stdin) = for_input.open(io::stdin(), true)?;
        let (output, stdout) = for_output.open(io::stdout(), false)?;
        let (error, stderr) = for_error.open(io::stderr(), false)?;
        let input = if stdin.is_some() {
            Source::Pipe(input)
        } else {
            Source::Shared(input)
        };
        let order = Order {
            output_limit,
            ..exec.order(policy)
        };
        let scan = scan::of_exec(policy, &order);
        let handle = match scan::refusal(policy, scan.as_ref()) {
            Some(refusal) => Err(refusal.into()),
            None => Ok(send(
                order,
                Streams {
                    input,
                    output,
                    error,
                    screen: None,
                },
            )?),
        };
        Ok(Self {
            stdin: stdin.map(Into::into),
            stdout: stdout.map(Into::into),
            stderr: stderr.map(Into::into),
            handle,
            scan,
        })
    }

    /// Kills it and all its descendants, and no other command. There is still a receipt to wait for.
    pub fn kill(&self) -> io::Result<()> {
        self.handle.as_ref().map_or(Ok(()), |it| it.kill())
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
        let is_killed = self.handle.as_ref().is_ok_and(|it| it.is_killed());
        self.stdin.take_if(|_| !is_killed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Its streams stay open until it has ended, so that it cannot end by itself first.
        let _ = (self.handle.as_ref()).map(|handle| handle.kill().and_then(|()| handle.wait()));
    }
}
