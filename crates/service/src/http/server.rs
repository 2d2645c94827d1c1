//! What every route shares.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;

use super::intake::Intake;
use super::metrics::Metrics;
use crate::engine::{Engine, Live};
use crate::queue::Front;
use crate::task::{Done, Error, Task};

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

pub enum Runner {
    Here(Arc<Engine>),
    Queued(Arc<Front>),
}

pub(super) struct Server {
    pub(super) settings: HttpSettings,
    pub(super) runner: Runner,
    pub(super) intake: Intake,
    pub(super) metrics: Metrics,
}

pub(super) type Shared = State<Arc<Server>>;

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

impl Server {
    pub(super) async fn run(&self, task: Task, live: Option<Live>) -> Result<Done, Error> {
        let started = Instant::now();
        let done = match &self.runner {
            Runner::Here(engine) => engine.run(task, live).await?,
            Runner::Queued(front) => front.run(task, live).await?,
        };
        self.metrics.count_job(&done, started.elapsed());
        Ok(done)
    }
}
