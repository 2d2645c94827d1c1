//! Which streams may never end. A server that is stopping ends those, and waits for the others.

use axum::http::HeaderMap;
use axum::http::request::Parts;

/// How the routes end whose streams follow a process or a folder.
const FOLLOWING: &[&str] = &[
    "/processes/stream",
    "/output",
    "/process.Process/Connect",
    "/filesystem.Filesystem/WatchDir",
];

/// A command that an E2B client starts is ended at the call's timeout, if it has one.
pub fn is_endless_start(headers: &HeaderMap) -> bool {
    let millis = headers.get("connect-timeout-ms");
    let millis = millis.and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    millis.unwrap_or(0) == 0
}

pub fn is_endless(request: &Parts) -> bool {
    match request.uri.path() {
        // A file may have any name.
        path if path.contains("/files/") => false,
        path if path.ends_with("/process.Process/Start") => is_endless_start(&request.headers),
        path => FOLLOWING.iter().any(|it| path.ends_with(it)),
    }
}
