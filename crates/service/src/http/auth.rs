//! Who may ask. A web page can send requests to loopback, or rebind its own name to it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::e2b::Surface;
use super::fusion;
use super::problem::Problem;
use super::record::Record;
use super::server::{HttpSettings, Server, Shared};
use crate::task::{Client, Error};

/// Also gives each request its id, its line in the log, and an answer if the server must stop at once.
pub async fn check(State(server): Shared, mut request: Request, next: Next) -> Response {
    let is_public = ["/healthz", "/readyz"].contains(&request.uri().path());
    let surface = Surface::of(request.uri().path());
    let is_fusions = request.uri().path() == fusion::ROUTE;
    let admitted = admit(&server, request.headers(), surface);
    let record = Arc::new(Record::new(
        &request,
        admitted.as_ref().cloned().unwrap_or_default(),
    ));
    request.extensions_mut().insert(record.clone());
    let mut response = match admitted {
        Err(problem) if !is_public => problem.into_response(),
        _ => tokio::select! {
            biased;
            response = next.run(request) => response,
            () = server.intake.stop.clone().insisted() => {
                let why = "the server has stopped, and the request may have run in part";
                let problem = Problem::from(Error::Unavailable(why.into()));
                if is_fusions { fusion::in_its_words(problem) } else { problem }.into_response()
            }
        },
    };
    if let Some(surface) = surface {
        response = surface.reshape(response);
    }
    let (status, headers) = (response.status(), response.headers_mut());
    // The request's body may be unread, which ends the connection. A client must not send another on it.
    if status > StatusCode::BAD_REQUEST {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if let Ok(id) = HeaderValue::from_str(&record.id) {
        headers.insert("x-request-id", id);
    }
    let _ = record.status.set(status);
    server.metrics.count_response(status);
    response
}

fn admit(
    server: &Server,
    headers: &HeaderMap,
    surface: Option<Surface>,
) -> Result<Client, Problem> {
    let text = |name| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let host = text(header::HOST).unwrap_or_default();
    if !is_own_name(&server.settings, host) {
        let problem =
            "the Host header names another server: start this one with --server-name NAME";
        return Err(Problem::new(StatusCode::FORBIDDEN, problem));
    }
    let is_own_origin = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, it)| it.eq_ignore_ascii_case(host))
    };
    if !text(header::ORIGIN).is_none_or(is_own_origin) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "requests from other web origins are refused",
        ));
    }
    let offered = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let bearer = offered.map(|(_, token)| token);
    let (offered, problem) = match surface {
        // These routes ask for one sandbox's own credential instead.
        Some(Surface::Envd | Surface::Rpc) => return Ok(Client::default()),
        Some(Surface::Control) => (
            text(HeaderName::from_static("x-api-key")).or(bearer),
            "set E2B_API_KEY to this server's token",
        ),
        None => (
            bearer,
            "send this server's token, as `Authorization: Bearer TOKEN`",
        ),
    };
    (server.holder_of(offered)).ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, problem))
}

/// An address cannot be rebound.
fn is_own_name(settings: &HttpSettings, host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_end_matches('.');
        let mut known = settings
            .names
            .iter()
            .map(String::as_str)
            .chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || known.any(|it| it.eq_ignore_ascii_case(name))
    })
}
