//! Which of a registry's failures are worth another try, and what each means to the user.

use std::error::Error;
use std::io;
use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde::Deserialize;

const WAITS: [Duration; 5] = [
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
    Duration::from_secs(8),
];
const MAX_SHOWN: usize = 300;
const LOG_IN: &str = "check its name, and log in with `docker login`";

#[derive(Default)]
pub struct Failure {
    pub problem: String,
    pub fix: Option<&'static str>,
    pub is_passing: bool,
    /// No answer in HTTP came.
    pub is_of_transport: bool,
    /// Our own, such as a full disk.
    local: Option<io::ErrorKind>,
}

/// How a registry explains a failure.
#[derive(Default, Deserialize)]
struct Envelope {
    errors: Vec<Explanation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Explanation {
    code: String,
    message: String,
}

/// The innermost cause. The outer ones name URLs, which may be signed.
fn cause_of(error: &(dyn Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |it| (*it).source()).last();
    last.unwrap_or(error).to_string()
}

impl Failure {
    pub fn new(problem: impl AsRef<str>) -> Self {
        Self {
            problem: problem.as_ref().trim().chars().take(MAX_SHOWN).collect(),
            ..Self::default()
        }
    }

    pub fn unauthorized(problem: &str) -> Self {
        Self {
            fix: Some(LOG_IN),
            ..Self::new(problem)
        }
    }

    pub fn of_url(error: impl Error) -> Self {
        Self::new(format!("it leads to no URL: {error}"))
    }

    pub fn of_cleartext(url: &Url) -> Self {
        Self {
            fix: Some(
                "if that is meant, add the registry to `insecure-registries` in Docker's daemon.json",
            ),
            ..Self::new(format!(
                "it leads to {}, which has no TLS",
                url.origin().ascii_serialization()
            ))
        }
    }

    pub fn of_answer(status: StatusCode, body: &[u8]) -> Self {
        let Envelope { errors } = serde_json::from_slice(body).unwrap_or_default();
        let said = errors
            .iter()
            .map(|it| format!("; {}: {}", it.code, it.message));
        Self {
            is_passing: matches!(status.as_u16(), 408 | 429 | 500 | 502..=504),
            fix: Some(match status.as_u16() {
                429 => "wait, log in, or use a mirror",
                500.. => "try again later",
                _ => LOG_IN,
            }),
            ..Self::new(format!("it answered {status}{}", String::from_iter(said)))
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let cause = cause_of(&error);
        let fix = "name its authority in SSL_CERT_FILE, outside any project, or put that in ~/.docker/certs.d/HOST";
        Self {
            // A name that is unknown, a closed port and a wrong certificate stay so.
            is_passing: !(error.is_connect() || error.is_builder()),
            is_of_transport: true,
            fix: cause.contains("certificate").then_some(fix),
            ..Self::new(cause)
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            local: Some(error.kind()),
            ..Self::new(error.to_string())
        }
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::new(
            failure.local.unwrap_or(io::ErrorKind::Other),
            failure.problem,
        )
    }
}

pub fn patiently<T>(
    may_wait: bool,
    mut ask: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    for wait in WAITS.into_iter().filter(|_| may_wait) {
        match ask() {
            Err(failure) if failure.is_passing => std::thread::sleep(wait),
            answered => return answered,
        }
    }
    ask()
}
