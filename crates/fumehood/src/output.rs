//! Collects what a command prints.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{ChildStderr, ChildStdout};

use fumehood_policy::{Receipt, Size};
use fumehood_sys::files;

/// What is collected at most, if the policy sets no limit.
pub const COLLECTED_OUTPUT: Size = Size::mebibytes(64);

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

impl Output {
    /// Reads both streams to their end, and then waits for the receipt.
    pub(crate) fn collect(
        mut stdout: Option<ChildStdout>,
        mut stderr: Option<ChildStderr>,
        wait: impl FnOnce() -> io::Result<Receipt>,
    ) -> io::Result<Self> {
        let (mut printed, mut errors) = (Vec::new(), Vec::new());
        while stdout.is_some() || stderr.is_some() {
            let watched = [
                stdout.as_ref().map(AsFd::as_fd),
                stderr.as_ref().map(AsFd::as_fd),
            ];
            match files::wait_readable(watched, None)? {
                [true, _] => read_some(&mut stdout, &mut printed)?,
                _ => read_some(&mut stderr, &mut errors)?,
            }
        }
        Ok(Self {
            receipt: wait()?,
            stdout: printed,
            stderr: errors,
        })
    }
}

fn read_some(stream: &mut Option<impl Read>, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut chunk = [0; 16 << 10];
    match stream
        .as_mut()
        .map_or(Ok(0), |stream| stream.read(&mut chunk))?
    {
        0 => *stream = None,
        length => bytes.extend(chunk.get(..length).unwrap_or_default()),
    }
    Ok(())
}
