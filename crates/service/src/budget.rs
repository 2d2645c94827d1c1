//! An amount that clients draw on. Half is set aside for them by share, so none can take it all.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::task::Client;

pub struct Budget {
    capacity: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    total: usize,
    held: BTreeMap<String, usize>,
    reserved: BTreeMap<String, usize>,
    all_shares: u32,
}

/// Dropping it gives the amount back.
pub struct Held {
    budget: Arc<Budget>,
    client: String,
    amount: usize,
}

/// One client's way to a budget.
#[derive(Clone)]
pub struct Account {
    budget: Arc<Budget>,
    client: String,
}

impl Ledger {
    fn add(&mut self, held: &mut Held, amount: usize) {
        self.total += amount;
        *self.held.entry(held.client.clone()).or_default() += amount;
        held.amount += amount;
    }
}

impl Account {
    pub fn take(&self, amount: usize) -> Option<Held> {
        let mut held = self.open();
        held.grow(amount).map(|()| held)
    }

    /// It holds nothing yet.
    pub fn open(&self) -> Held {
        Held {
            budget: self.budget.clone(),
            client: self.client.clone(),
            amount: 0,
        }
    }
}

impl Budget {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            ledger: Mutex::default(),
        })
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn divide_among<'a>(&self, clients: impl Iterator<Item = &'a Client> + Clone) {
        let shares: usize = clients.clone().map(|it| it.share as usize).sum();
        let half = self.capacity / 2;
        let least = usize::from(clients.clone().count() <= half);
        let part =
            |it: &Client| (half.saturating_mul(it.share as usize) / shares.max(1)).max(least);
        self.ledger().reserved = clients.map(|it| (it.name.clone(), part(it))).collect();
    }

    /// The same, on a worker, which knows only the clients that have called and the sum of all shares.
    pub fn meet(&self, client: &Client) {
        /// No client can have this name.
        const UNMET: &str = "?";
        let (mut ledger, half) = (self.ledger(), self.capacity / 2);
        if client.all_shares == 0
            || (ledger.all_shares == client.all_shares
                && ledger.reserved.contains_key(&client.name))
        {
            return;
        }
        if std::mem::replace(&mut ledger.all_shares, client.all_shares) != client.all_shares {
            ledger.reserved = [(UNMET.into(), half)].into();
        }
        let unmet = ledger.reserved.entry(UNMET.into()).or_default();
        let part = half
            .saturating_mul(client.share as usize)
            .div_ceil(client.all_shares as usize)
            .min(*unmet);
        *unmet -= part;
        ledger.reserved.insert(client.name.clone(), part);
    }

    pub fn in_use(&self) -> usize {
        self.ledger().total
    }

    pub fn is_spent(&self) -> bool {
        self.in_use() >= self.capacity
    }

    pub fn account(self: &Arc<Self>, client: &str) -> Account {
        Account {
            budget: self.clone(),
            client: client.into(),
        }
    }

    pub fn take(self: &Arc<Self>, client: &str, amount: usize) -> Option<Held> {
        self.account(client).take(amount)
    }

    /// For what exists already, whether or not it fits.
    pub fn overdraw(self: &Arc<Self>, client: &str, amount: usize) -> Held {
        let mut held = self.account(client).open();
        self.ledger().add(&mut held, amount);
        held
    }
}

impl Held {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn grow(&mut self, amount: usize) -> Option<()> {
        if amount == 0 {
            return Some(());
        }
        let budget = self.budget.clone();
        let mut ledger = budget.ledger();
        let others = ledger
            .reserved
            .iter()
            .filter(|(name, _)| **name != self.client);
        let unused = |(name, part): (&String, &usize)| {
            part.saturating_sub(ledger.held.get(name).copied().unwrap_or(0))
        };
        let promised: usize = others.map(unused).sum();
        (ledger.total.saturating_add(promised).checked_add(amount))
            .filter(|all| *all <= self.budget.capacity)?;
        ledger.add(self, amount);
        Some(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut ledger = self.budget.ledger();
        ledger.total -= self.amount;
        if let Some(held) = ledger
            .held
            .remove(&self.client)
            .filter(|held| *held > self.amount)
        {
            ledger.held.insert(self.client.clone(), held - self.amount);
        }
    }
}
