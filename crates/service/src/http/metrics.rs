//! `/metrics`, for Prometheus.

use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::logging::LOST_LINES;
use crate::task::Done;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Counters = Family<Vec<(&'static str, String)>, Counter>;

pub struct Levels {
    pub admitted: usize,
    pub bytes: usize,
    pub waiting: usize,
    pub running: usize,
    pub sandboxes: usize,
}

pub struct Metrics {
    registry: Registry,
    responses: Counters,
    jobs: Counters,
    verdicts: Counters,
    lost_lines: Counter,
    /// In the order of [`Levels`].
    levels: [Gauge; 5],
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
            verdicts: Counters::default(),
            lost_lines: Counter::default(),
            levels: Default::default(),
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
            "verdicts",
            "Cases, by verdict and whether warm",
            it.verdicts.clone(),
        );
        registry.register(
            "lost_log_lines",
            "Lines that the log's reader was too slow for",
            it.lost_lines.clone(),
        );
        let levels = [
            ("backlog", "Requests that are waiting or running"),
            ("held_bytes", "Bodies, replies and output that are held"),
            ("queue_depth", "Jobs that are waiting for a slot"),
            ("running", "Slots that are taken"),
            ("sandboxes", "Sandboxes that last"),
        ];
        for ((name, help), gauge) in levels.into_iter().zip(&it.levels) {
            registry.register(name, help, gauge.clone());
        }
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

    pub fn count_job(&self, done: &Done, took: Duration, waited: Duration) {
        let count = |counters: &Counters, label, is_warm: bool| {
            counters
                .get_or_create(&vec![label, ("warm", is_warm.to_string())])
                .inc();
        };
        count(
            &self.jobs,
            ("outcome", done.outcome()),
            done.last().receipt.warm,
        );
        for case in &done.cases {
            let is_warm = case.stage.as_ref().is_some_and(|it| it.receipt.warm);
            count(
                &self.verdicts,
                ("verdict", case.verdict.to_string()),
                is_warm,
            );
        }
        self.running.observe(took.as_secs_f64());
        self.waiting.observe(waited.as_secs_f64());
    }

    pub fn render(&self, now: Levels) -> String {
        let mut text = String::new();
        for (gauge, level) in self.levels.iter().zip([
            now.admitted,
            now.bytes,
            now.waiting,
            now.running,
            now.sandboxes,
        ]) {
            gauge.set(i64::try_from(level).unwrap_or(i64::MAX));
        }
        self.lost_lines
            .inc_by(LOST_LINES.swap(0, Ordering::Relaxed));
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
