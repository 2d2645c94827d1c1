//! The HTTP front end: fumehood's own routes, and those of Piston and SandboxFusion.

mod door;
mod fusion;
mod intake;
mod metrics;
mod native;
mod openapi;
mod piston;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use schemars::JsonSchema;
use serde::Serialize;

use crate::engine::{Engine, Live};
use crate::queue::Front;
use crate::stop::Stop;
use crate::task::{Done, Error, Runtime, Task};
use crate::{Log, QueueSettings, Settings};
use intake::Intake;
use metrics::Metrics;

/// A client that takes none of its reply for this long is cut off.
const UNREAD_MILLIS: u32 = 120_000;

pub struct HttpSettings {
    pub address: SocketAddr,
    pub token: Option<String>,
    /// Lets an address other than loopback go without a token.
    pub is_open: bool,
    /// Names beside `localhost` by which clients know this server.
    pub names: Vec<String>,
    /// Requests that may be waiting or running.
    pub backlog: usize,
    pub ends_with_stdin: bool,
}

/// Where the jobs run.
pub enum Work {
    Here(Box<Settings>),
    Queued(QueueSettings),
}

pub enum Runner {
    Here(Arc<Engine>),
    Queued(Arc<Front>),
}

struct Server {
    settings: HttpSettings,
    runner: Runner,
    intake: Intake,
    metrics: Metrics,
}

type Shared = State<Arc<Server>>;

impl HttpSettings {
    pub(crate) fn listen(&self) -> Result<TcpListener, String> {
        let address = self.address;
        if !address.ip().to_canonical().is_loopback() && self.token.is_none() && !self.is_open {
            return Err(format!(
                "anyone who can reach {address} could run code here: set FUMEHOOD_TOKEN, or pass --no-token"
            ));
        }
        crate::allow_many_descriptors();
        let listen = || {
            let listener = TcpListener::bind(address)?;
            // A burst of clients must not overflow the standard library's short queue.
            rustix::net::listen(&listener, 4096)?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        listen().map_err(|error| format!("cannot listen on {address}: {error}"))
    }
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
        .route("/metrics", get(metrics::render))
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

impl Server {
    async fn run(&self, task: Task, live: Option<Live>) -> Result<Done, Error> {
        let started = Instant::now();
        let done = match &self.runner {
            Runner::Here(engine) => engine.run(task, live).await?,
            Runner::Queued(front) => front.run(task, live).await?,
        };
        self.metrics.count_job(&done, started.elapsed());
        Ok(done)
    }
}

async fn runtimes(State(server): Shared) -> Result<Json<Vec<Runtime>>, Problem> {
    let _place = server.intake.admit()?;
    Ok(Json(match &server.runner {
        Runner::Here(engine) => engine.runtimes().await?,
        Runner::Queued(front) => front.runtimes().await?,
    }))
}

async fn health(State(server): Shared) -> Result<&'static str, Problem> {
    match &server.runner {
        Runner::Queued(front) if !front.is_connected() => {
            Err(Error::Unavailable("the queue is out of reach".into()).into())
        }
        _ => Ok("ok\n"),
    }
}

/// Why a request got no answer.
#[derive(Serialize, JsonSchema)]
struct Problem {
    #[serde(skip)]
    status: StatusCode,
    message: String,
}

impl Problem {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, Json(self)).into_response()
    }
}
