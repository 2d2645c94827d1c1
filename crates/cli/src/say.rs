//! What the commands for sandboxes and images have in common on standard error.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use fumehood_policy::printable;
use fumehood_runtime::stored::{Error, Result};

use crate::print;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub fn path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_048_576 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        1_048_576..1_073_741_824 => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        print::err(format_args!("fumehood: warning: {}\n", printable(warning)));
    }
}

/// Every part of an error that is another's text has been escaped already.
pub fn error(error: &Error) {
    print::err(format_args!("fumehood: {error}\n"));
}

/// Prints the warnings that `act` adds, and its error.
pub fn outcome(failing: u8, act: impl FnOnce(&mut Vec<String>) -> Result<ExitCode>) -> ExitCode {
    let mut warnings = Vec::new();
    let status = act(&mut warnings);
    warn(&warnings);
    status.inspect_err(error).unwrap_or(failing.into())
}

/// Says how far a copy has come, once it has taken a while.
pub fn progress() -> impl FnMut(u64, u64) {
    let mut last = Instant::now();
    move |files, bytes| {
        if last.elapsed() > PROGRESS_INTERVAL {
            last = Instant::now();
            let end = if io::stderr().is_terminal() {
                "\x1b[K\r"
            } else {
                "\n"
            };
            print::err(format_args!(
                "fumehood: copying: {} and {} so far{end}",
                count(files, "file"),
                size(bytes)
            ));
        }
    }
}

/// One failure does not keep the others from being done.
pub fn for_each(names: &[String], act: impl Fn(&str, &mut Vec<String>) -> Result<()>) -> ExitCode {
    let one = |name: &String| {
        outcome(1, |warnings| {
            act(name, warnings).map(|()| ExitCode::SUCCESS)
        })
    };
    ExitCode::from(u8::from(
        names
            .iter()
            .map(one)
            .filter(|it| *it != ExitCode::SUCCESS)
            .count()
            > 0,
    ))
}
