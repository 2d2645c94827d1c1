//! What the gate has refused and carried.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fumehood_policy::{Denial, Traffic};

/// Past this many hosts and ports, the rest share one row.
const MAX_ROWS: usize = 10_000;
const OTHERS: &str = "other hosts";

pub type Report = Box<dyn Fn(Denial)>;

/// Atomic, since hyper wants a connection that could be sent to another thread.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Tally {
    connections: Counter,
    pub sent: Counter,
    pub received: Counter,
}

pub struct Ledger {
    report: Report,
    /// The last denial's target, and whether it was asked for over IPv6.
    last: Cell<Option<(String, bool)>>,
    rows: RefCell<BTreeMap<(String, u16), Arc<Tally>>>,
}

impl Ledger {
    pub fn new(report: Report) -> Self {
        Self {
            report,
            last: Cell::default(),
            rows: RefCell::default(),
        }
    }

    pub fn deny(&self, denial: Denial) {
        (self.report)(denial);
    }

    /// A client tries a name over both IP versions, which to its user is one attempt.
    pub fn deny_either_version(&self, denial: Denial, is_v6: bool) {
        if self.last.take() != Some((denial.target.clone(), !is_v6)) {
            self.last.set(Some((denial.target.clone(), is_v6)));
            self.deny(denial);
        }
    }

    /// Counts a connection, and returns where to count its bytes.
    pub fn connected(&self, host: String, port: u16) -> Arc<Tally> {
        let mut rows = self.rows.borrow_mut();
        let mut key = (host, port);
        if rows.len() >= MAX_ROWS && !rows.contains_key(&key) {
            key = (OTHERS.into(), 0);
        }
        let tally = rows.entry(key).or_default();
        tally.connections.add(1);
        tally.clone()
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        let row = |((host, port), tally): (&(String, u16), &Arc<Tally>)| {
            let mut row = Traffic::default();
            (row.host, row.port) = (host.clone(), *port);
            row.connections = tally.connections.get();
            (row.sent_bytes, row.received_bytes) = (tally.sent.get(), tally.received.get());
            row
        };
        self.rows.borrow().iter().map(row).collect()
    }
}
