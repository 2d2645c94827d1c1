//! Which of a registry's failures are worth another try, and what each means to the user.

use std::error::Error;
use std::io;
use std::time::Duration;

use oci_client::errors::{DigestError, OciDistributionError as Fault, OciErrorCode as Code};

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
    pub is_unauthorized: bool,
    /// No answer in HTTP came.
    pub is_of_transport: bool,
    /// Our own, such as a full disk.
    local: Option<io::ErrorKind>,
}

/// The innermost cause. The outer ones name URLs, which may be signed.
fn cause_of(error: &(dyn Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |it| (*it).source()).last();
    last.unwrap_or(error).to_string()
}

impl Failure {
    fn new(problem: impl AsRef<str>) -> Self {
        Self {
            problem: problem.as_ref().trim().chars().take(MAX_SHOWN).collect(),
            ..Self::default()
        }
    }

    pub fn of_stream(error: io::Error) -> Self {
        match error.get_ref().is_some_and(|it| it.is::<DigestError>()) {
            true => Self::new("what came does not have that digest"),
            false => Self {
                is_passing: true,
                ..Self::new(cause_of(&error))
            },
        }
    }

    fn unauthorized(problem: impl AsRef<str>) -> Self {
        Self {
            is_unauthorized: true,
            fix: Some(LOG_IN),
            ..Self::new(problem)
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::UnauthorizedError { .. } => Self::unauthorized("it wants other credentials"),
            Fault::AuthenticationFailure(said) => {
                Self::unauthorized(format!("it gave no token: {said}"))
            }
            Fault::RegistryError { envelope, .. } => {
                let has = |code| envelope.errors.iter().any(|it| it.code == code);
                let said = Vec::from_iter(
                    envelope
                        .errors
                        .iter()
                        .map(|it| format!("{:?}: {}", it.code, it.message)),
                );
                let fix = if has(Code::Toomanyrequests) {
                    "wait, log in, or use a mirror"
                } else {
                    LOG_IN
                };
                Self {
                    is_passing: has(Code::Toomanyrequests),
                    fix: Some(fix),
                    ..Self::new(said.join(", "))
                }
            }
            Fault::ServerError { code, message, .. } => Self {
                is_passing: matches!(code, 408 | 429 | 500 | 502..=504),
                fix: Some(if code < 500 {
                    LOG_IN
                } else {
                    "try again later"
                }),
                ..Self::new(format!("it answered {code} {message}"))
            },
            Fault::RequestError(error) => {
                let cause = cause_of(&error);
                let fix = cause.contains("certificate").then_some(
                    "name its authority in SSL_CERT_FILE, or put that in ~/.docker/certs.d/HOST",
                );
                // A name that is unknown, a closed port and a wrong certificate stay so.
                let is_passing = !(error.is_connect() || error.is_redirect() || error.is_builder());
                Self {
                    is_passing,
                    is_of_transport: true,
                    fix,
                    ..Self::new(cause)
                }
            }
            other => Self::new(other.to_string()),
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
