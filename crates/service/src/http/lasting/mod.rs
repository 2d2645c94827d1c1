//! `/v1/sandboxes`: sandboxes that last between requests.

pub mod cells;
mod files;
mod named;
pub mod processes;
pub mod sandboxes;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Router, middleware};

use super::problem::Problem;
use crate::sandboxes::Kind;

pub const ALL: &str = "/v1/sandboxes";

/// They need a `Local` and a `Record` among the request's extensions.
pub fn routes() -> Router {
    let of_one = |rest: &str| format!("{ALL}/{{id}}{rest}");
    Router::new()
        .route(ALL, get(sandboxes::list).post(sandboxes::create))
        .route(
            &of_one(""),
            get(sandboxes::describe).delete(sandboxes::remove),
        )
        .route(&of_one("/run"), post(sandboxes::run))
        .route(&of_one("/run/stream"), post(sandboxes::stream))
        .route(&of_one("/cell"), post(cells::run))
        .route(&of_one("/cell/stream"), post(cells::stream))
        .route(&of_one("/contexts"), get(cells::contexts))
        .route(&of_one("/contexts/{name}"), delete(cells::remove_context))
        .route(&of_one("/files"), get(files::list))
        .route(
            &of_one("/files/{*name}"),
            get(files::read).put(files::write).delete(files::remove),
        )
        .route(
            &of_one("/processes"),
            get(processes::list).post(processes::start),
        )
        .route(
            &of_one("/processes/stream"),
            post(processes::start_and_follow),
        )
        .route(&of_one("/processes/{name}"), get(processes::describe))
        .route(&of_one("/processes/{name}/output"), get(processes::follow))
        .route(&of_one("/processes/{name}/input"), post(processes::write))
        .route(&of_one("/processes/{name}/signal"), post(processes::signal))
        .route_layer(middleware::map_response(with_code))
}

/// What reads a body or a query also serves routes whose errors have no code.
async fn with_code(response: Response) -> Response {
    let problem = response.extensions().get::<Problem>();
    match problem.filter(|it| it.code.is_none() && it.status == StatusCode::BAD_REQUEST) {
        Some(it) => Problem::from(Kind::Invalid.because(&it.message)).into_response(),
        None => response,
    }
}
