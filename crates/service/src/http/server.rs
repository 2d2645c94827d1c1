//! What every route shares.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use axum::extract::State;

use super::intake::Intake;
use super::metrics::{Levels, Metrics};
use super::problem::Problem;
use super::record::Record;
use super::tokens::{TokenSource, Tokens};
use crate::engine::Live;
use crate::queue::Front;
use crate::sandboxes::Registry;
use crate::stop::Stop;
use crate::task::{Client, Done, Error, Runtime, Task};

pub struct HttpSettings {
    pub address: SocketAddr,
    pub tokens: TokenSource,
    /// Lets an address other than loopback go without a token.
    pub is_open: bool,
    /// Names beside `localhost` by which clients know this server.
    pub names: Vec<String>,
    /// Requests that may be waiting or running.
    pub backlog: usize,
    pub ends_with_stdin: bool,
}

pub enum Runner {
    Here(Arc<Registry>),
    Queued(Arc<Front>),
}

pub(super) struct Server {
    pub(super) settings: HttpSettings,
    pub(super) runner: Runner,
    pub(super) intake: Arc<Intake>,
    pub(super) metrics: Metrics,
    tokens: RwLock<Tokens>,
}

pub(super) type Shared = State<Arc<Server>>;

impl HttpSettings {
    pub(crate) fn listen(&self) -> Result<TcpListener, String> {
        let address = self.address;
        let has_no_token = matches!(self.tokens, TokenSource::None);
        if !address.ip().to_canonical().is_loopback() && has_no_token && !self.is_open {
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
    pub(super) fn new(settings: HttpSettings, tokens: Tokens, runner: Runner, stop: Stop) -> Self {
        let server = Self {
            intake: Intake::new(settings.backlog, stop).into(),
            metrics: Metrics::new(),
            tokens: tokens.into(),
            settings,
            runner,
        };
        server.divide_budgets();
        server
    }

    /// Requests that have been accepted go on as they were.
    pub(super) fn reload_tokens(&self) -> Result<(), String> {
        let tokens = self.settings.tokens.load()?;
        *self.tokens.write().unwrap_or_else(PoisonError::into_inner) = tokens;
        self.divide_budgets();
        Ok(())
    }

    fn divide_budgets(&self) {
        let tokens = self.tokens.read().unwrap_or_else(PoisonError::into_inner);
        self.intake.places.divide_among(tokens.clients());
        self.intake.bytes.divide_among(tokens.clients());
        if let Runner::Here(registry) = &self.runner {
            for budget in registry.budgets() {
                budget.divide_among(tokens.clients());
            }
        }
    }

    pub(super) fn holder_of(&self, token: Option<&str>) -> Option<Client> {
        (self.tokens.read().unwrap_or_else(PoisonError::into_inner)).holder(token)
    }

    pub(super) async fn run(
        &self,
        mut task: Task,
        live: Option<Live>,
        record: &Record,
    ) -> Result<Done, Error> {
        (task.request_id, task.client) = (record.id.clone(), record.client.clone());
        let started = Instant::now();
        let mut done = match &self.runner {
            Runner::Here(here) => here.engine.run(task, live).await?,
            Runner::Queued(front) => front.run(task, live).await?,
        };
        done.mark_receipts(&record.id);
        // A worker of version 0.1.0 does not say.
        let took = done.took.unwrap_or_else(|| {
            let stages = done.compile().into_iter().chain(done.run());
            Duration::from_millis(
                stages
                    .map(|it| it.receipt.usage.wall_ms)
                    .fold(0, u64::saturating_add),
            )
        });
        let waited = started.elapsed().saturating_sub(took);
        self.metrics.count_job(&done, took, waited);
        record.note(&done, waited);
        Ok(done)
    }

    pub(super) async fn runtimes(&self, client: &Client) -> Result<Vec<Runtime>, Problem> {
        let _place = self.intake.admit(client)?;
        Ok(match &self.runner {
            Runner::Here(here) => here.engine.runtimes(client).await?,
            Runner::Queued(front) => front.runtimes().await?,
        })
    }

    /// Why a job could not run now, if it could not.
    pub(super) async fn obstacle(&self) -> Option<&'static str> {
        match &self.runner {
            _ if self.intake.places.is_spent() => Some("the queue is full"),
            Runner::Here(here) => {
                (!here.engine.is_ready().await).then_some("no sandbox can be made")
            }
            Runner::Queued(front) => front.obstacle().await,
        }
    }

    pub(super) fn levels(&self) -> Levels {
        let (waiting, running) = match &self.runner {
            Runner::Here(here) => (here.engine.slots.waiting(), here.engine.slots.running()),
            Runner::Queued(front) => front.waiting_and_running(),
        };
        let here = match &self.runner {
            Runner::Here(registry) => Some(registry),
            Runner::Queued(_) => None,
        };
        Levels {
            admitted: self.intake.places.in_use(),
            bytes: self.intake.bytes.in_use() + here.map_or(0, |it| it.held_bytes()),
            waiting,
            running,
            sandboxes: match &self.runner {
                Runner::Here(registry) => registry.places.in_use(),
                Runner::Queued(front) => front.sandboxes(),
            },
        }
    }
}
