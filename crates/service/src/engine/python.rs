//! Gets a job's Python to buffer its output, and yet not lose it to a kill.

use std::ffi::OsString;

use fumehood_jail::warm::JOB_START;
use fumehood_policy::{Limits, Policy};
use rustix::process::Signal;

use super::ceilings::bytes;

/// It removes itself before the script starts.
const FOLDER: &str = ".fumehood-start";
pub const START_FILE: (&str, &[u8]) = (".fumehood-start/sitecustomize.py", JOB_START.as_bytes());
pub const UNBUFFERED: &str = "PYTHONUNBUFFERED";
pub const FLUSH_SIGNAL: i32 = Signal::POWER.as_raw();

/// How soon what Python prints is passed on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Buffering {
    /// As it is outside.
    #[default]
    Always,
    /// Only once there is much of it, so that a little survives even the memory limit.
    OnceBusy,
    Never,
}

/// Whether the command is a Python that will import [`START_FILE`], and there is room for that.
pub fn takes_start_file(words: &[String], limits: &Limits) -> bool {
    let [program, first, ..] = words else {
        return false;
    };
    let sizes = [limits.disk, limits.file_size].into_iter().flatten();
    (program.rsplit('/').next()).is_some_and(|name| name.starts_with("python3"))
        && (!first.starts_with('-') || ["-c", "-m"].contains(&first.as_str()))
        && sizes.map(bytes).all(|most| most >= 256 << 10)
}

/// For `job_start.py`.
pub fn settings(buffering: Buffering, prelude: Option<&str>) -> Vec<(&'static str, OsString)> {
    let writes = match buffering {
        Buffering::Always => 0,
        Buffering::OnceBusy => 1000,
        Buffering::Never => u64::MAX,
    };
    let mut variables = vec![("FUMEHOOD_UNBUFFERED_WRITES", writes.to_string().into())];
    variables.extend(prelude.map(|code| ("FUMEHOOD_PRELUDE", code.into())));
    variables
}

/// Leads a cold Python to [`START_FILE`].
pub fn search_path(policy: &Policy) -> (&'static str, OsString) {
    const NAME: &str = "PYTHONPATH";
    let own = policy
        .env
        .get(NAME)
        .and_then(|value| (value.clone().map(OsString::from)).or_else(|| std::env::var_os(NAME)));
    let mut path = OsString::from(FOLDER);
    if let Some(own) = own.filter(|it| !it.is_empty()) {
        path.extend([":".into(), own]);
    }
    (NAME, path)
}

/// For any other program, which may start a Python.
pub fn for_descendants(policy: &Policy, buffering: Buffering) -> Option<(&'static str, OsString)> {
    (buffering != Buffering::Always && !policy.env.contains_key(UNBUFFERED))
        .then(|| (UNBUFFERED, "1".into()))
}
