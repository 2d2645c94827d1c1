//! Which workers have which sandboxes, from their heartbeats.
//!
//! A front end counts time by its own beats as they come back. So while it is cut off itself, it takes no
//! worker for lost.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use async_nats::Client;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::streams::BEATS;
use crate::sandboxes::{Fault, Kind};

pub const BEAT: Duration = Duration::from_millis(500);
/// A worker needs this long to leave a node of NATS that has died.
const MISSED_BEATS: u64 = 12;
/// After this many of its own, a front end has heard every worker.
const FIRST_BEATS: u64 = 2;
const SILENCE: Duration = Duration::from_secs(6);

#[derive(Serialize, Deserialize)]
pub enum Beat {
    Front(String),
    Worker(Worker),
    /// A worker's last.
    Gone(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Worker {
    /// It has a new one each time that it starts.
    pub name: String,
    /// What the ids of its sandboxes start with.
    pub places: BTreeSet<String>,
    pub sandboxes: usize,
    /// For how many more. `None` if it is stopping.
    pub room: Option<usize>,
    pub uptime: Duration,
}

#[derive(Default)]
struct Known {
    own_beats: u64,
    last_own: Option<Instant>,
    /// Each with the number of own beats when it was last heard.
    workers: BTreeMap<String, (Worker, u64)>,
}

#[derive(Default)]
pub struct Roster(watch::Sender<Known>);

pub async fn send(client: &Client, beat: &Beat) {
    let json = serde_json::to_vec(beat).unwrap_or_default();
    let _ = timeout(BEAT, client.publish(BEATS, json.into())).await;
}

fn out_of_reach() -> Fault {
    Kind::Unavailable.because("the queue is out of reach")
}

pub fn lost() -> Fault {
    Kind::SandboxLost.because(
        "the sandbox is lost: its worker does not answer. What it was doing may not have finished, and is not done again",
    )
}

impl Known {
    fn is_current(&self) -> bool {
        self.own_beats > FIRST_BEATS && self.last_own.is_some_and(|it| it.elapsed() < SILENCE)
    }

    fn hear(&mut self, beat: Beat, own_name: &str) {
        match beat {
            // Beats that were held up come together, and say nothing of how long a worker was silent.
            Beat::Front(name)
                if name == own_name && self.last_own.is_none_or(|it| it.elapsed() > BEAT / 2) =>
            {
                (self.own_beats, self.last_own) = (self.own_beats + 1, Some(Instant::now()));
                self.workers
                    .retain(|_, (_, heard)| self.own_beats - *heard < MISSED_BEATS);
            }
            Beat::Front(_) => {}
            Beat::Worker(worker) => drop(
                self.workers
                    .insert(worker.name.clone(), (worker, self.own_beats)),
            ),
            Beat::Gone(name) => drop(self.workers.remove(&name)),
        }
    }
}

impl Roster {
    pub async fn keep(&self, client: &Client, own_name: &str) -> Infallible {
        let beating = async {
            let mut clock = interval(BEAT);
            clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                clock.tick().await;
                send(client, &Beat::Front(own_name.into())).await;
            }
        };
        let hearing = async {
            loop {
                let mut beats = futures_util::stream::iter(client.subscribe(BEATS).await).flatten();
                while let Some(message) = beats.next().await {
                    if let Ok(beat) = serde_json::from_slice(&message.payload) {
                        self.0.send_modify(|known| known.hear(beat, own_name));
                    }
                }
                tokio::time::sleep(BEAT).await;
            }
        };
        tokio::select! { never = hearing => never, never = beating => never }
    }

    /// Those that are wanted, with the most room first. If there is none, it waits for one round of beats.
    pub async fn find(&self, is_wanted: impl Fn(&Worker) -> bool) -> Result<Vec<Worker>, Fault> {
        let mut known = self.0.subscribe();
        let began = known.borrow().own_beats;
        let is_settled = |it: &Known| {
            it.is_current()
                && (it.own_beats > began + FIRST_BEATS
                    || it.workers.values().any(|it| is_wanted(&it.0)))
        };
        let Ok(Ok(known)) = timeout(SILENCE, known.wait_for(is_settled)).await else {
            return Err(out_of_reach());
        };
        let mut found = Vec::from_iter(
            known
                .workers
                .values()
                .map(|it| &it.0)
                .filter(|it| is_wanted(it))
                .cloned(),
        );
        found.sort_by_key(|it| std::cmp::Reverse(it.room));
        Ok(found)
    }

    /// Its uptime at its last beat, or why it is not to be asked.
    pub fn check(&self, name: &str) -> Result<Duration, Fault> {
        let known = self.0.borrow();
        match known.workers.get(name) {
            _ if !known.is_current() => Err(out_of_reach()),
            Some((worker, _)) => Ok(worker.uptime),
            None => Err(lost()),
        }
    }

    pub fn sandboxes(&self) -> usize {
        self.0
            .borrow()
            .workers
            .values()
            .map(|(it, _)| it.sandboxes)
            .fold(0, usize::saturating_add)
    }

    /// So that sandboxes that are made between two beats do not all go to one worker.
    pub fn take_room(&self, name: &str) {
        self.0.send_if_modified(|known| {
            if let Some((worker, _)) = known.workers.get_mut(name) {
                worker.room = worker.room.map(|it| it.saturating_sub(1));
            }
            false
        });
    }
}
