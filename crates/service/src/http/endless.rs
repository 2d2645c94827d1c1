//! Which streams may never end. A server that is stopping ends those, and waits for the others.

use std::num::ParseIntError;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::request::Parts;

/// How the routes end whose streams follow a process or a folder.
const FOLLOWING: &[&str] = &[
    "/processes/stream",
    "/output",
    "/process.Process/Connect",
    "/filesystem.Filesystem/WatchDir",
];

/// How long a client of the Connect protocol gives the whole call.
pub fn call_timeout(headers: &HeaderMap) -> Result<Option<Duration>, ParseIntError> {
    let text = headers.get("connect-timeout-ms");
    let text = text.map(|it| it.to_str().unwrap_or_default());
    let millis = text.map(str::parse::<u64>).transpose()?;
    Ok(millis
        .filter(|it| *it > 0)
        .map(|it| Duration::from_millis(it.min(u32::MAX.into()))))
}

/// A command that an E2B client starts is ended at the call's timeout, if it has one.
pub fn is_endless_start(headers: &HeaderMap) -> bool {
    !matches!(call_timeout(headers), Ok(Some(_)))
}

pub fn is_endless(request: &Parts) -> bool {
    match request.uri.path() {
        // A file may have any name.
        path if path.contains("/files/") => false,
        path if path.ends_with("/process.Process/Start") => is_endless_start(&request.headers),
        path => FOLLOWING.iter().any(|it| path.ends_with(it)),
    }
}
