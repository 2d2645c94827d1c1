//! The HTTP front end: fumehood's own routes, and those of Piston and SandboxFusion.

mod door;
mod fusion;
mod intake;
mod metrics;
mod native;
mod openapi;
mod piston;
mod problem;
mod server;

use std::net::TcpListener;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};

use crate::stop::Stop;
use crate::task::{Error, Runtime};
use crate::{Log, QueueSettings, Settings};
use intake::Intake;
use metrics::Metrics;
use problem::Problem;
pub use server::{HttpSettings, Runner};
use server::{Server, Shared};

/// A client that takes none of its reply for this long is cut off.
const UNREAD_MILLIS: u32 = 120_000;

/// Where the jobs run.
pub enum Work {
    Here(Box<Settings>),
    Queued(QueueSettings),
}

pub async fn serve(
    listener: TcpListener,
    settings: HttpSettings,
    runner: Runner,
    stop: Stop,
    log: Log,
) -> Result<(), String> {
    let failed = |error: std::io::Error| format!("cannot serve: {error}");
    let listener = tokio::net::TcpListener::from_std(listener).map_err(failed)?;
    let server = Arc::new(Server {
        intake: Intake::new(settings.backlog),
        metrics: Metrics::new(),
        settings,
        runner,
    });
    let routes = Router::new()
        .route("/v1/run", post(native::run))
        .route("/v1/run/stream", post(native::stream))
        .route("/v1/languages", get(runtimes))
        .route("/api/v2/runtimes", get(runtimes))
        .route("/api/v2/execute", post(piston::execute))
        .route("/run_code", post(fusion::run_code))
        .route("/healthz", get(health))
        .route("/metrics", get(measures))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "no such route: see /openapi.json"))
        .layer(middleware::from_fn_with_state(server.clone(), door::check))
        .with_state(server);
    log(&format!(
        "listening on http://{}",
        listener.local_addr().map_err(failed)?
    ));
    let listener = listener.tap_io(|stream| {
        let _ = stream.set_nodelay(true);
        let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, UNREAD_MILLIS);
    });
    let serving = axum::serve(listener, routes).with_graceful_shutdown(stop.clone().asked());
    tokio::select! {
        ended = serving => ended.map_err(failed),
        () = stop.insisted() => Ok(()),
    }
}

async fn runtimes(State(server): Shared) -> Result<Json<Vec<Runtime>>, Problem> {
    let _place = server.intake.admit()?;
    Ok(Json(match &server.runner {
        Runner::Here(engine) => engine.runtimes().await?,
        Runner::Queued(front) => front.runtimes().await?,
    }))
}

async fn measures(State(server): Shared) -> impl IntoResponse {
    let text = server.metrics.render(server.intake.admitted());
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
}

async fn health(State(server): Shared) -> Result<&'static str, Problem> {
    match &server.runner {
        Runner::Queued(front) if !front.is_connected() => {
            Err(Error::Unavailable("the queue is out of reach".into()).into())
        }
        _ => Ok("ok\n"),
    }
}
