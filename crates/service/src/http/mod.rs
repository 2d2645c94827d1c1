//! The HTTP front end: fumehood's own routes, and those of E2B, Piston and SandboxFusion.

mod activity;
mod auth;
mod call;
mod connections;
mod e2b;
mod endless;
mod fusion;
mod intake;
mod lasting;
mod lines;
mod metrics;
mod native;
mod openapi;
mod piston;
mod problem;
mod record;
mod relay;
mod server;
mod tokens;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use tokio::signal::unix::SignalKind;

use crate::queue::Caller;
use crate::sandboxes::{Registry, SandboxSettings};
use crate::stop::{self, Stop};
use crate::task::{Error, Runtime};
use crate::{Log, QueueSettings, Settings};
use call::Local;
use e2b::Surface;
use intake::Intake;
use problem::Problem;
use record::{Record, Recorded};
use relay::Relay;
pub use server::{HttpSettings, Runner};
use server::{Server, Shared};
pub use tokens::TokenSource;

/// For each waiting client to be told that the server is stopping at once.
const TIME_FOR_LAST_ANSWERS: Duration = Duration::from_millis(500);

/// Where the jobs run.
pub enum Work {
    Here(Box<Settings>, SandboxSettings),
    Queued(QueueSettings),
}

pub async fn serve(
    listener: TcpListener,
    settings: HttpSettings,
    tokens: tokens::Tokens,
    runner: Runner,
    stop: Stop,
    log: Log,
) -> Result<(), String> {
    let failed = |error: std::io::Error| format!("cannot serve: {error}");
    let listener = tokio::net::TcpListener::from_std(listener).map_err(failed)?;
    let server = Arc::new(Server::new(settings, tokens, runner, stop.clone()));
    let mut hangups = stop::take(SignalKind::hangup())?;
    let routes = Router::new()
        .route("/v1/run", post(native::run))
        .route("/v1/run/stream", post(native::stream))
        .route("/v1/languages", get(runtimes))
        .route("/api/v2/runtimes", get(piston::runtimes))
        .route("/api/v2/packages", get(piston::packages))
        .route("/api/v2/execute", post(piston::execute))
        .route(fusion::ROUTE, post(fusion::run_code))
        .route("/v1/ping", get(async || Json("pong")))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(measures))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .with_state(server.clone())
        .merge(
            (lasting::routes().merge(e2b::routes()))
                .route_layer(middleware::from_fn_with_state(server.clone(), dispatch)),
        )
        .fallback(no_such_route)
        .layer(middleware::from_fn_with_state(server.clone(), auth::check));
    log(&format!(
        "listening on http://{}",
        listener.local_addr().map_err(failed)?
    ));
    let reloading = async {
        while hangups.recv().await.is_some() {
            log(&match server.reload_tokens() {
                Ok(()) => "the tokens were read again".into(),
                Err(error) => format!("the tokens stay as they were: {error}"),
            });
        }
    };
    let last_moment = async {
        stop.clone().insisted().await;
        tokio::time::sleep(TIME_FOR_LAST_ANSWERS).await;
    };
    tokio::select! {
        () = connections::serve(listener, routes, server.clone(), stop.clone()) => {}
        () = reloading => {}
        () = last_moment => {
            if let left @ 1.. = server.intake.places.in_use() {
                log(&format!("stopping now, and cutting off the replies that have begun: {left}"));
            }
        }
    }
    Ok(())
}

async fn no_such_route(uri: Uri) -> Problem {
    match Surface::of(uri.path()) {
        Some(_) => e2b::missing_route(uri.path()),
        None => Problem::new(StatusCode::NOT_FOUND, "no such route: see /openapi.json"),
    }
}

/// Serves a request for a sandbox that lasts here, or else has a worker do so.
async fn dispatch(
    State(server): Shared,
    Extension(record): Recorded,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    match &server.runner {
        Runner::Here(registry) => {
            let (registry, intake) = (registry.clone(), server.intake.clone());
            request.extensions_mut().insert(Local { registry, intake });
            Ok(next.run(request).await)
        }
        Runner::Queued(front) => {
            let (workers, intake) = (front.workers()?, &*server.intake);
            let relay = Relay {
                workers,
                intake,
                record,
            };
            match Surface::of(request.uri().path()) {
                Some(surface) => e2b::pass_on(&relay, surface, request).await,
                None => relay.native(request).await,
            }
        }
    }
}

/// What a worker serves, for callers whom a front end has admitted.
pub fn routes_of_a_worker(registry: Arc<Registry>, stop: Stop) -> Router {
    const BACKLOG: usize = 4096;
    let record = async |Extension(Local { registry, intake }),
                        Extension(caller): Extension<Caller>,
                        mut request: Request,
                        next: Next| {
        for budget in registry
            .budgets()
            .into_iter()
            .chain([&intake.places, &intake.bytes])
        {
            budget.meet(&caller.client);
        }
        let record = Arc::new(Record::forwarded(&request, caller));
        request.extensions_mut().insert(record.clone());
        let surface = Surface::of(request.uri().path());
        let mut response = next.run(request).await;
        if let Some(surface) = surface {
            response = surface.reshape(response);
        }
        let _ = record.status.set(response.status());
        response
    };
    let intake = Intake::new(BACKLOG, stop).into();
    (lasting::routes().merge(e2b::routes_of_a_worker()))
        .layer(middleware::from_fn(record))
        .layer(Extension(Local { registry, intake }))
}

async fn runtimes(
    State(server): Shared,
    Extension(record): Recorded,
) -> Result<Json<Vec<Runtime>>, Problem> {
    server.runtimes(&record.client).await.map(Json)
}

async fn readiness(State(server): Shared) -> Result<&'static str, Problem> {
    let obstacle = server.obstacle().await;
    obstacle.map_or(Ok("ok\n"), |why| Err(Error::Unavailable(why.into()).into()))
}

async fn measures(State(server): Shared) -> impl IntoResponse {
    let text = server.metrics.render(server.levels());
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
