//! A run in progress.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{ChildStderr, ChildStdin, ChildStdout};

use fumehood_policy::Receipt;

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
    socket: UnixStream,
}

/// A finished run, and what it printed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// How it ended, and what held.
    pub receipt: Receipt,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Child {
    pub(crate) fn new(
        mut helper: std::process::Child,
        socket: UnixStream,
        stdin: Option<ChildStdin>,
    ) -> Self {
        Self {
            stdin,
            stdout: helper.stdout.take(),
            stderr: helper.stderr.take(),
            helper,
            socket,
        }
    }

    /// The supervisor's process id. A signal such as SIGTERM sent to it reaches the command.
    pub fn id(&self) -> u32 {
        self.helper.id()
    }

    /// Kills everything in the sandbox. There is still a receipt to wait for.
    pub fn kill(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    /// Closes the command's input and waits for the end. Piped output must be read meanwhile.
    pub fn wait(mut self) -> io::Result<Receipt> {
        self.stdin = None;
        crate::helper::read_receipt(&self.socket)
    }

    /// Closes the command's input, collects what is piped, and waits for the end.
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        std::thread::scope(|scope| {
            let stdout = std::thread::Builder::new().spawn_scoped(scope, || collect(stdout))?;
            let stderr = std::thread::Builder::new().spawn_scoped(scope, || collect(stderr))?;
            let receipt = self.wait()?;
            let lost = |_| io::Error::other("the output could not be collected");
            Ok(Output {
                receipt,
                stdout: stdout.join().map_err(lost)??,
                stderr: stderr.join().map_err(lost)??,
            })
        })
    }
}

fn collect(stream: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream
        .map(|mut stream| stream.read_to_end(&mut bytes))
        .transpose()?;
    Ok(bytes)
}

impl Drop for Child {
    fn drop(&mut self) {
        (self.stdout, self.stderr) = (None, None);
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.helper.wait();
    }
}
