//! The log's line for one request. It holds no text that the client chose.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::{MatchedPath, Request};
use axum::http::{Method, StatusCode};

use crate::queue::Caller;
use crate::task::{Client, Done};

/// As nginx logs a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

pub type Recorded = Extension<Arc<Record>>;

/// It is written when the request's last holder drops it.
pub struct Record {
    pub id: String,
    pub client: Client,
    /// Whose sandbox it is for, if that sandbox's own credential let it in.
    pub owner: OnceLock<Client>,
    pub status: OnceLock<StatusCode>,
    started: Instant,
    method: Option<Method>,
    route: Option<MatchedPath>,
    job: OnceLock<Job>,
}

struct Job {
    outcome: String,
    verdict: Option<String>,
    cases: usize,
    is_warm: bool,
    waited: Duration,
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Record {
    pub fn new(request: &Request, client: Client) -> Self {
        let usual = [
            Method::GET,
            Method::HEAD,
            Method::POST,
            Method::PUT,
            Method::DELETE,
            Method::OPTIONS,
        ];
        Self {
            id: nuid::next().to_string(),
            client,
            owner: OnceLock::new(),
            status: OnceLock::new(),
            started: Instant::now(),
            method: usual.into_iter().find(|it| it == request.method()),
            route: request.extensions().get().cloned(),
            job: OnceLock::new(),
        }
    }

    /// A worker's, with the front end's id.
    pub fn forwarded(request: &Request, caller: Caller) -> Self {
        let mut record = Self::new(
            request,
            Client {
                key: caller.key,
                ..caller.client
            },
        );
        record.id = caller.request_id;
        record
    }

    /// For a request whose line or headers could not be read.
    pub fn write_unread(status: StatusCode) {
        let mut record = Self::new(&Request::default(), Client::default());
        (record.method, record.status) = (None, status.into());
    }

    /// Whose share it is counted against.
    pub fn payer(&self) -> &Client {
        self.owner.get().unwrap_or(&self.client)
    }

    pub fn note(&self, done: &Done, waited: Duration) {
        let _ = self.job.set(Job {
            outcome: done.outcome(),
            verdict: done.verdict().map(|it| it.to_string()),
            cases: done.cases.len(),
            is_warm: done.last().receipt.warm,
            waited,
        });
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let job = self.job.get();
        tracing::info!(
            request_id = self.id,
            client = Some(self.payer().name.as_str()).filter(|it| !it.is_empty()),
            method = self.method.as_ref().map(Method::as_str),
            route = self.route.as_ref().map(MatchedPath::as_str),
            status = self.status.get().map_or(CLIENT_LEFT, StatusCode::as_u16),
            total_ms = millis(self.started.elapsed()),
            wait_ms = job.map(|it| millis(it.waited)),
            outcome = job.map(|it| it.outcome.as_str()),
            verdict = job.and_then(|it| it.verdict.as_deref()),
            cases = job.map(|it| it.cases).filter(|count| *count > 0),
            warm = job.map(|it| it.is_warm),
            "request"
        );
    }
}
