//! `/metrics`, for Prometheus.

use std::time::Duration;

use axum::http::StatusCode;
use fumehood_policy::Outcome;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::task::Done;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Counters = Family<Vec<(&'static str, String)>, Counter>;

pub struct Metrics {
    registry: Registry,
    responses: Counters,
    jobs: Counters,
    admitted: Gauge,
    running: Histogram,
    waiting: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.001, 4.0, 10));
        let mut it = Self {
            registry: Registry::with_prefix("fumehood"),
            responses: Counters::default(),
            jobs: Counters::default(),
            admitted: Gauge::default(),
            running: seconds(),
            waiting: seconds(),
        };
        let registry = &mut it.registry;
        registry.register(
            "responses",
            "HTTP responses, by status",
            it.responses.clone(),
        );
        registry.register(
            "jobs",
            "Jobs answered, by outcome and whether warm",
            it.jobs.clone(),
        );
        registry.register(
            "backlog",
            "Requests that are waiting or running",
            it.admitted.clone(),
        );
        registry.register(
            "run_seconds",
            "A job's own time, its compiler's included",
            it.running.clone(),
        );
        registry.register(
            "wait_seconds",
            "The rest of the time to its answer",
            it.waiting.clone(),
        );
        it
    }

    pub fn count_response(&self, status: StatusCode) {
        self.responses
            .get_or_create(&vec![("status", status.as_str().into())])
            .inc();
    }

    pub fn count_job(&self, done: &Done, in_all: Duration) {
        let receipt = &done.last().receipt;
        let outcome = match &receipt.outcome {
            Outcome::Exited { code: 0 } => "success".into(),
            Outcome::Limit { limit } => format!("{limit}_limit"),
            Outcome::Refused { .. } => "refused".into(),
            _ => "failure".into(),
        };
        self.jobs
            .get_or_create(&vec![
                ("outcome", outcome),
                ("warm", receipt.warm.to_string()),
            ])
            .inc();
        let stages = done.compile().into_iter().chain(done.run());
        let own = Duration::from_millis(
            stages
                .map(|stage| stage.receipt.usage.wall_ms)
                .fold(0, u64::saturating_add),
        );
        self.running.observe(own.as_secs_f64());
        self.waiting
            .observe(in_all.saturating_sub(own).as_secs_f64());
    }

    pub fn render(&self, admitted: usize) -> String {
        let mut text = String::new();
        self.admitted
            .set(i64::try_from(admitted).unwrap_or(i64::MAX));
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
