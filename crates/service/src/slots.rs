//! Decides whose job runs next.
//!
//! Each client's jobs go in order. Between clients, the next slot goes to the one that has had the
//! least time in slots for its share. This is start-time fair queueing, so rest earns no credit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::oneshot;

use crate::task::Client;

pub struct Slots(Mutex<State>);

struct State {
    capacity: usize,
    taken: usize,
    accounts: BTreeMap<String, Account>,
    /// What the client that was served last had used by then.
    clock: f64,
    charged_until: Instant,
    tickets: u64,
}

#[derive(Default)]
struct Account {
    share: u32,
    /// Seconds in slots, divided by the share.
    used: f64,
    running: usize,
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
}

/// A slot, or a place in the queue for one.
pub struct Slot {
    slots: Arc<Slots>,
    client: Client,
    ticket: u64,
}

impl Slots {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            capacity,
            taken: 0,
            accounts: BTreeMap::new(),
            clock: 0.0,
            charged_until: Instant::now(),
            tickets: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.charge();
        state
    }

    pub fn resize(&self, capacity: usize) {
        let mut state = self.state();
        state.capacity = capacity;
        state.hand_out();
    }

    pub fn running(&self) -> usize {
        self.state().taken
    }

    pub fn waiting(&self) -> usize {
        let state = self.state();
        state.accounts.values().map(|it| it.waiting.len()).sum()
    }

    fn queue(self: &Arc<Self>, client: &Client) -> (Slot, oneshot::Receiver<()>) {
        let mut state = self.state();
        state.tickets += 1;
        let ticket = state.tickets;
        let turn = state.join(client, ticket);
        state.hand_out();
        let (slots, client) = (self.clone(), client.clone());
        (
            Slot {
                slots,
                client,
                ticket,
            },
            turn,
        )
    }

    pub async fn take(self: &Arc<Self>, client: &Client) -> Slot {
        let (slot, turn) = self.queue(client);
        let _ = turn.await;
        slot
    }
}

impl Slot {
    /// One more for the same client, if one is free.
    pub fn another(&self) -> Option<Self> {
        let (slot, mut turn) = self.slots.queue(&self.client);
        turn.try_recv().ok().map(|()| slot)
    }

    pub fn is_wanted(&self) -> bool {
        self.slots.waiting() > 0
    }

    /// Lets any other client whose turn it is go first, and blocks meanwhile.
    pub fn give_way(&self) {
        let mut state = self.slots.state();
        state.release(&self.client.name, self.ticket);
        let turn = state.join(&self.client, self.ticket);
        state.hand_out();
        drop(state);
        let _ = turn.blocking_recv();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.slots.state();
        state.release(&self.client.name, self.ticket);
        state.hand_out();
    }
}

impl State {
    fn charge(&mut self) {
        let now = Instant::now();
        let seconds = (now - std::mem::replace(&mut self.charged_until, now)).as_secs_f64();
        for account in self.accounts.values_mut() {
            account.used += seconds * account.running as f64 / f64::from(account.share.max(1));
        }
    }

    fn join(&mut self, client: &Client, ticket: u64) -> oneshot::Receiver<()> {
        let account = self.accounts.entry(client.name.clone()).or_default();
        account.share = client.share;
        if account.waiting.is_empty() {
            account.used = account.used.max(self.clock);
        }
        let (tell, turn) = oneshot::channel();
        account.waiting.insert(ticket, tell);
        turn
    }

    fn release(&mut self, name: &str, ticket: u64) {
        if let Some(account) = self.accounts.get_mut(name)
            && account.waiting.remove(&ticket).is_none()
        {
            account.running -= 1;
            self.taken -= 1;
        }
    }

    fn hand_out(&mut self) {
        while self.taken < self.capacity {
            let waiting = self
                .accounts
                .values_mut()
                .filter(|it| !it.waiting.is_empty());
            let Some(next) = waiting.min_by(|one, other| one.used.total_cmp(&other.used)) else {
                break;
            };
            let _ = next.waiting.pop_first().map(|(_, tell)| tell.send(()));
            next.running += 1;
            self.taken += 1;
            self.clock = self.clock.max(next.used);
        }
        // A debt matters only while somebody else is there.
        let clock = if self.taken == 0 {
            f64::MAX
        } else {
            self.clock
        };
        (self.accounts).retain(|_, it| it.running > 0 || !it.waiting.is_empty() || it.used > clock);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Who gets one slot, for jobs of a second each.
    fn order(shares: &[(&str, u32, usize)]) -> String {
        let (slots, mut queued, mut order) = (Slots::new(1), Vec::new(), String::new());
        for &(name, share, jobs) in shares {
            let client = Client {
                name: name.into(),
                share,
                ..Client::default()
            };
            queued.extend((0..jobs).map(|_| slots.queue(&client)));
        }
        while let Some(next) = queued
            .iter_mut()
            .position(|(_, turn)| turn.try_recv().is_ok())
        {
            slots.state().charged_until -= Duration::from_secs(1);
            order += &queued.remove(next).0.client.name;
        }
        assert_eq!((slots.running(), slots.waiting()), (0, 0));
        order
    }

    #[test]
    fn a_flood_does_not_keep_a_later_client_waiting() {
        assert_eq!(order(&[("a", 1, 5), ("b", 1, 1)]), "abaaaa");
    }

    #[test]
    fn slots_go_by_share() {
        let order = order(&[("a", 1, 40), ("b", 3, 40)]);
        let of_a = order.chars().take(40).filter(|it| *it == 'a').count();
        assert!((10..=11).contains(&of_a), "{order}");
    }
}
