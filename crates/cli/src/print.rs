//! Printing that never panics, and remembers a failure so that `main` can report it.
//!
//! A reader that closes its pipe, such as `head`, has had all it wants. That is no failure.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::sync::OnceLock;

use fumehood_jail::streams::Blocking;
use fumehood_policy::printable;
use rustix::fs::{Mode, OFlags};
use rustix::stdio::{stderr, stdout};

const STDOUT: &str = "standard output";

static FAILURE: OnceLock<String> = OnceLock::new();

fumehood_sys::before_main!(keep_closed_stdout_unwritable);

/// Rust's runtime puts /dev/null in place of a closed stream, which would swallow the output.
fn keep_closed_stdout_unwritable() {
    if rustix::io::fcntl_getfd(stdout()).is_err()
        && let Ok(unwritable) = rustix::fs::open("/dev/full", OFlags::RDONLY, Mode::empty())
    {
        if unwritable.as_raw_fd() == stdout().as_raw_fd() {
            let _kept_open = unwritable.into_raw_fd();
        } else {
            let _ = rustix::stdio::dup2_stdout(unwritable);
        }
    }
}

pub fn out(text: impl Display) {
    out_to(stdout(), text);
}

/// Prints to standard output after it has been moved to another descriptor.
pub fn out_to(descriptor: impl AsFd, text: impl Display) {
    let written = Blocking(descriptor).write_all(text.to_string().as_bytes());
    remember(STDOUT, written);
}

/// For a library that prints through `io::stdout`.
pub fn out_with(print: impl FnOnce() -> io::Result<()>) {
    if check_stdout() {
        remember(STDOUT, print().and_then(|()| io::stdout().flush()));
    }
}

/// Whether standard output is open for writing. If it is not, `io::stdout` reports success.
pub fn check_stdout() -> bool {
    let flags = rustix::fs::fcntl_getfl(stdout());
    let is_open = flags.is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR));
    if !is_open {
        remember(STDOUT, Err(rustix::io::Errno::BADF.into()));
    }
    is_open
}

/// `text` must already be safe for a terminal.
pub fn err(text: impl Display) {
    let written = Blocking(stderr()).write_all(text.to_string().as_bytes());
    remember("standard error", written);
}

pub fn error(message: impl Display) {
    err(format_args!(
        "fumehood: {}\n",
        printable(&message.to_string())
    ));
}

fn remember(stream: &str, written: io::Result<()>) {
    if let Err(error) = written
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        FAILURE.get_or_init(|| format!("cannot write {stream}: {error}"));
    }
}

/// The first thing that could not be printed.
pub fn failure() -> Option<&'static str> {
    FAILURE.get().map(String::as_str)
}
