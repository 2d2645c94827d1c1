//! Who may use a sandbox's own routes. They take its credential, and not the server's token.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::labels::Labels;
use super::surface::unsupported;
use crate::http::call::Call;
use crate::http::intake::malformed;
use crate::http::problem::Problem;
use crate::sandboxes::{Fault, InUse, Registry, Sandbox};

/// Those of the daemon and the interpreter.
const PORTS: [&str; 2] = ["49983", "49999"];
/// A front end passes the user's name in this, since `Authorization` may hold the server's token.
pub const USER_HEADER: &str = "fumehood-user";

/// A request that has shown a sandbox's credential. It is counted against that sandbox's owner.
pub struct Guest {
    pub call: Call,
    pub sandbox: InUse,
}

#[derive(Deserialize)]
pub struct FileQuery {
    pub path: Option<String>,
    username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<u64>,
}

/// What a request offers.
pub enum Credential<'a> {
    /// The token is `None` only on the routes where the clients send none.
    Named { id: &'a str, token: Option<&'a str> },
    /// A URL's. The digest is of what comes before the token, and the text is what follows it.
    Signed {
        signature: String,
        before: Sha256,
        after: String,
    },
}

/// A value that is not text is empty.
pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|it| it.to_str().unwrap_or_default())
}

pub fn refused() -> Problem {
    let why = "the sandbox's access token, or the URL's signature, is missing or wrong";
    Problem::new(StatusCode::UNAUTHORIZED, why)
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl FileQuery {
    fn of(parts: &Parts) -> Result<Self, Problem> {
        Ok(Query::try_from_uri(&parts.uri).map_err(malformed)?.0)
    }
}

impl<'a> Credential<'a> {
    /// `route` is the path that the client asked for.
    pub fn of(parts: &'a Parts, route: &str) -> Result<Self, Problem> {
        let port = text(&parts.headers, "e2b-sandbox-port");
        if port.is_some_and(|it| !PORTS.contains(&it)) {
            return Err(unsupported("reaching a sandbox's ports"));
        }
        let Some(id) = text(&parts.headers, "e2b-sandbox-id") else {
            return if route == "/files" {
                Self::signed(parts)
            } else {
                Err(refused())
            };
        };
        match text(&parts.headers, "x-access-token") {
            None if route.split('/').nth(1) != Some("contexts") => Err(refused()),
            token => Ok(Self::Named { id, token }),
        }
    }

    fn signed(parts: &Parts) -> Result<Self, Problem> {
        let query = FileQuery::of(parts)?;
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        if query
            .signature_expiration
            .is_some_and(|it| it < now.as_secs())
        {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "the URL has expired",
            ));
        }
        let (path, user) = (
            query.path.unwrap_or_default(),
            query.username.unwrap_or_default(),
        );
        // Otherwise a path's own colons could move the operation.
        if user.contains(':') {
            return Err(refused());
        }
        let operation = if parts.method == Method::POST {
            "write"
        } else {
            "read"
        };
        Ok(Self::Signed {
            signature: query.signature.ok_or_else(refused)?,
            before: Sha256::new_with_prefix(format!("{path}:{operation}:{user}:")),
            after: query
                .signature_expiration
                .map(|it| format!(":{it}"))
                .unwrap_or_default(),
        })
    }

    fn opens(&self, sandbox: &Sandbox) -> bool {
        Labels::of(sandbox).is_some_and(|Labels { access_token, .. }| match self {
            Self::Named { token, .. } => token.is_none_or(|it| is_same(it, access_token)),
            Self::Signed {
                signature,
                before,
                after,
            } => {
                let digest = before
                    .clone()
                    .chain_update(access_token)
                    .chain_update(after);
                is_same(
                    signature,
                    &format!("v1_{}", STANDARD_NO_PAD.encode(digest.finalize())),
                )
            }
        })
    }

    /// `None` if it is wrong. A sandbox that was made some other way is not found.
    pub fn sandbox_in(&self, registry: &Registry) -> Result<Option<InUse>, Fault> {
        Ok(match self {
            Self::Named { id, .. } => Some(registry.get_by_id(id, |it| Labels::of(it).is_some())?)
                .filter(|it| self.opens(it)),
            Self::Signed { .. } => registry.find(|it| self.opens(it)),
        })
    }
}

/// The name in Basic authentication, without any password.
pub fn user_of(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let offered = text(headers, header::AUTHORIZATION.as_str()).and_then(|it| it.split_once(' '));
    let Some((_, encoded)) = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
    else {
        return Ok(text(headers, USER_HEADER).map(Into::into));
    };
    let decoded = STANDARD.decode(encoded).map_err(malformed)?;
    // Escaped, any name can be a header's value.
    Ok(decoded
        .split(|it| *it == b':')
        .next()
        .map(|it| it.escape_ascii().to_string()))
}

fn check_user(parts: &Parts, sandbox: &Sandbox) -> Result<(), Problem> {
    let names = [user_of(&parts.headers)?, FileQuery::of(parts)?.username];
    let is_root = sandbox.policy().is_ok_and(|it| it.process.is_root());
    let own = ["", "user", if is_root { "root" } else { "sandbox" }];
    match names.iter().flatten().all(|it| own.contains(&it.as_str())) {
        true => Ok(()),
        false => Err(unsupported(
            "other users than the sandbox's own: leave `user` out",
        )),
    }
}

impl<S: Sync> FromRequestParts<S> for Guest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let call = Call::from_request_parts(parts, state).await?;
        let credential = Credential::of(parts, parts.uri.path())?;
        let sandbox = credential.sandbox_in(&call.registry)?.ok_or_else(refused)?;
        let _ = call.record.owner.set(sandbox.client());
        check_user(parts, &sandbox)?;
        Ok(Self { call, sandbox })
    }
}

impl Guest {
    /// Fails if the sandbox has gone. Then whatever else went wrong is only a result of that.
    pub fn check_alive(&self) -> Result<(), Fault> {
        let is_alive = self.call.registry.has(self.sandbox.lease.id.reveal());
        is_alive.then_some(()).ok_or_else(Fault::no_such_sandbox)
    }
}

pub async fn health(_: Guest) -> StatusCode {
    StatusCode::NO_CONTENT
}
