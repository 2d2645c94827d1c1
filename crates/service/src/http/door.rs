//! Who may ask. A web page can send requests to loopback, or rebind its own name to it.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::problem::Problem;
use super::server::{HttpSettings, Shared};

pub async fn check(State(server): Shared, request: Request, next: Next) -> Response {
    let is_public = request.uri().path() == "/healthz";
    let mut response = match admit(&server.settings, request.headers()) {
        Err(problem) if !is_public => problem.into_response(),
        _ => next.run(request).await,
    };
    // The request's body may be unread, which ends the connection. A client must not send another on it.
    if response.status().is_client_error() && response.status() != StatusCode::BAD_REQUEST {
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    server.metrics.count_response(response.status());
    response
}

fn admit(settings: &HttpSettings, headers: &HeaderMap) -> Result<(), Problem> {
    let text = |name| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let host = text(header::HOST).unwrap_or_default();
    if !is_own_name(settings, host) {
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
    let is_right = |token: &String| {
        offered.is_some_and(|(_, it)| it.trim().as_bytes().ct_eq(token.as_bytes()).into())
    };
    if !settings.token.as_ref().is_none_or(is_right) {
        let problem = "send this server's token, as `Authorization: Bearer TOKEN`";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, problem));
    }
    Ok(())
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
