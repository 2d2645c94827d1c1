//! Puts questions to the workers, and waits for the first answer to each.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::RequestErrorKind;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{Info, pull};
use axum::body::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, SetOnce, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::connect::{Obstacle, QueueSettings};
use super::forward::Workers;
use super::health;
use super::link::{self, Link, RETRY, SENDING_PATIENCE};
use super::messages::{Answer, Question};
use super::roster::Roster;
use super::streams::{ANSWERS, Fault, JOBS, LEASE, LIFETIME, READY};
use crate::Log;
use crate::engine::Live;
use crate::slots::Slots;
use crate::task::{Done, Error, Runtime, Task};

const READINESS_PATIENCE: Duration = Duration::from_secs(2);
/// For NATS to take back the jobs that nobody waits for any more.
const LEAVING_PATIENCE: Duration = Duration::from_secs(2);
/// A slot that is between two jobs is not counted, so the most of this many counts is taken.
const SLOT_COUNTS: usize = 8;
/// How often a waiting job is looked for, while the connection lasts.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

type Waiting = HashMap<String, oneshot::Sender<Answer>>;

pub struct Front {
    /// Set once NATS has been reached.
    link: SetOnce<Link>,
    name: String,
    waiting: Mutex<Waiting>,
    /// The stream is first in, first out. So where clients have shares, their jobs wait here, and the
    /// stream gets just enough to keep the workers busy.
    slots: Arc<Slots>,
    /// `None` while the queue fails.
    load: Mutex<Option<Load>>,
    roster: Arc<Roster>,
    is_leaving: SetOnce<()>,
    /// Each question holds it for reading until it is answered or withdrawn.
    open_questions: Arc<RwLock<()>>,
}

/// Over all front ends.
#[derive(Clone, Copy)]
struct Load {
    waiting: usize,
    running: usize,
    free_slots: usize,
}

/// Withdraws a question whose asker has left.
struct Asked {
    front: Arc<Front>,
    id: String,
    place: Option<u64>,
    open: Arc<OwnedRwLockReadGuard<()>>,
}

impl Drop for Asked {
    fn drop(&mut self) {
        let is_unanswered = self.front.waiting().remove(&self.id).is_some();
        if let Some(place) = self.place.filter(|_| is_unanswered)
            && let Ok(runtime) = Handle::try_current()
        {
            let (front, id) = (self.front.clone(), std::mem::take(&mut self.id));
            let open = self.open.clone();
            runtime.spawn(async move {
                let _open = open;
                front.link.get()?.withdraw(place, &id).await.ok()
            });
        }
    }
}

impl Front {
    /// Also returns its upkeep, which ends only if the queue turns out to be of no use.
    pub async fn start(
        settings: QueueSettings,
        has_shares: bool,
        log: Log,
    ) -> Result<(Arc<Self>, impl Future<Output = String>), String> {
        let link = match Link::open(&settings, &mut None, log).await {
            Err(Obstacle::Lasting(why)) => return Err(why),
            link => link.ok(),
        };
        let front = Arc::new(Self {
            link: SetOnce::new_with(link),
            name: link::unique_name(),
            waiting: Mutex::default(),
            slots: Slots::new(if has_shares { 1 } else { usize::MAX }),
            load: Mutex::default(),
            roster: Arc::default(),
            is_leaving: SetOnce::new(),
            open_questions: Arc::default(),
        });
        Ok((front.clone(), async move {
            if !front.link.initialized() {
                match Link::open_when_up(&settings, log).await {
                    Ok(link) => drop(front.link.set(link)),
                    Err(why) => return why,
                }
            }
            let (link, mut counts) = (front.link.wait().await, VecDeque::new());
            let note = |info: Option<&Info>| {
                *front.load() = info.map(|it| Load {
                    waiting: it.num_pending.try_into().unwrap_or(usize::MAX),
                    running: it.num_ack_pending,
                    free_slots: it.num_waiting,
                });
                if let Some(info) = info.filter(|_| has_shares) {
                    counts.truncate(SLOT_COUNTS - 1);
                    counts.push_front(info.num_ack_pending + info.num_waiting);
                    front
                        .slots
                        .resize(counts.iter().max().map_or(1, |most| most + most / 4).max(1));
                }
            };
            let client = link.jetstream.client();
            tokio::select! {
                never = front.roster.keep(&client, &front.name) => match never {},
                never = front.take_answers(link) => match never {},
                never = health::watch(link, note) => match never {},
            }
        }))
    }

    /// Withdraws the jobs that are unanswered, so that none starts after its client was refused.
    pub async fn leave(&self) {
        let _ = self.is_leaving.set(());
        let _ = timeout(LEAVING_PATIENCE, self.open_questions.write()).await;
    }

    /// For sandboxes that last.
    pub fn workers(&self) -> Result<Workers, Error> {
        let link =
            (self.link.get()).ok_or_else(|| Error::Unavailable("the queue is not up".into()))?;
        Ok(Workers {
            client: link.jetstream.client(),
            roster: self.roster.clone(),
        })
    }

    /// Over all workers.
    pub fn sandboxes(&self) -> usize {
        self.roster.sandboxes()
    }

    pub fn is_connected(&self) -> bool {
        self.link.get().is_some_and(Link::is_connected)
    }

    /// Why a job could not run now, if it could not.
    pub async fn obstacle(&self) -> Option<&'static str> {
        let load = *self.load();
        let Some((link, load)) = self.link.get().filter(|it| it.is_connected()).zip(load) else {
            return Some("the queue is out of reach, or has no leader");
        };
        let client = link.jetstream.client();
        let has_worker = match timeout(READINESS_PATIENCE, client.request(READY, "".into())).await {
            // A worker of version 0.1.0 does not listen for the question.
            Ok(Err(error)) => error.kind() == RequestErrorKind::NoResponders && load.free_slots > 0,
            answered => answered.is_ok(),
        };
        (!has_worker).then_some("no worker is ready")
    }

    pub fn waiting_and_running(&self) -> (usize, usize) {
        let (waiting, running) = self.load().map_or((0, 0), |it| (it.waiting, it.running));
        (waiting.saturating_add(self.slots.waiting()), running)
    }

    fn load(&self) -> MutexGuard<'_, Option<Load>> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Output crosses the queue with the answer, so `live` gets it all at the end.
    pub async fn run(self: &Arc<Self>, task: Task, live: Option<Live>) -> Result<Done, Error> {
        let is_graded = task.grading.is_some();
        let slot = timeout(LIFETIME, self.slots.take(&task.client)).await;
        let _slot = slot.map_err(|_| unanswered())?;
        let Answer::Done(done) = self.ask(Question::of(task)).await? else {
            return Err(misanswered());
        };
        for (live, stage) in live.iter().zip(done.run()).filter(|_| !is_graded) {
            let _ = stage
                .output
                .iter()
                .try_for_each(|chunk| live.send(chunk.clone()));
        }
        Ok(*done)
    }

    pub async fn runtimes(self: &Arc<Self>) -> Result<Vec<Runtime>, Error> {
        match self.ask(Question::Runtimes).await? {
            Answer::Runtimes(runtimes) => Ok(runtimes),
            _ => Err(misanswered()),
        }
    }

    async fn ask(self: &Arc<Self>, question: Question) -> Result<Answer, Error> {
        let contents = serde_json::to_vec(&question)
            .map_err(|error| Error::Failed(error.to_string()))?
            .into();
        drop(question);
        let (answer, answered) = oneshot::channel();
        let mut asked = Asked {
            front: self.clone(),
            id: link::unique_name(),
            place: None,
            open: self.open_questions.clone().read_owned().await.into(),
        };
        self.waiting().insert(asked.id.clone(), answer);
        let answer = tokio::select! {
            biased;
            answer = timeout(LIFETIME, answered) => answer,
            () = self.is_leaving.wait() => return Err(Error::Unavailable("the server has stopped".into())),
            Err(error) = self.keep_stored(&mut asked, &contents) => {
                return Err(Error::Unavailable(format!("the queue did not take the job: {error}")));
            }
        };
        match answer {
            Ok(Ok(Answer::Error(error))) => Err(error),
            Ok(Ok(answer)) => Ok(answer),
            _ => Err(unanswered()),
        }
    }

    /// Sends the job, and sends it again if NATS has lost it, as when it comes back without its store.
    async fn keep_stored(&self, asked: &mut Asked, contents: &Bytes) -> Result<Infallible, Fault> {
        let subject = format!("{}.{}", JOBS.1, self.name);
        let link = timeout(SENDING_PATIENCE, self.link.wait())
            .await
            .map_err(|_| "it is not up")?;
        loop {
            let mut seen = (link.times_connected(), Instant::now());
            // Its object is removed when this is dropped, however the wait ends.
            let sent = link.send(&subject, &asked.id, contents).await?;
            let place = *asked.place.insert(sent.place);
            loop {
                sleep(Duration::from_secs(1)).await;
                let connected = link.times_connected();
                if connected != seen.0 || seen.1.elapsed() > CHECK_INTERVAL {
                    match link.holds(place, &asked.id).await {
                        Ok(true) => seen = (connected, Instant::now()),
                        Ok(false) => break,
                        Err(_) => {}
                    }
                }
            }
        }
    }

    async fn take_answers(self: &Arc<Self>, link: &Link) -> Infallible {
        let config = pull::Config {
            durable_name: Some(self.name.clone()),
            filter_subject: format!("{}.{}", ANSWERS.1, self.name),
            ack_wait: LEASE,
            inactive_threshold: Duration::from_secs(60),
            ..pull::Config::default()
        };
        let mut consumer = None;
        loop {
            let deliver = |message| drop(tokio::spawn(self.clone().deliver(message)));
            if let Some(consumer) = &consumer
                && link::pull(consumer, 256, deliver).await.is_ok()
            {
                continue;
            }
            // The old one may work again before the cluster can answer this.
            consumer = link
                .consumer(ANSWERS.0, config.clone())
                .await
                .ok()
                .or(consumer);
            sleep(RETRY).await;
        }
    }

    async fn deliver(self: Arc<Self>, message: Message) {
        let (link, id) = (self.link.wait().await, link::id_of(&message));
        if self.waiting().contains_key(id) {
            let contents = tokio::select! {
                contents = link.contents(&message) => contents,
                never = link::renew_lease(&message) => match never {},
            };
            let Ok(contents) = contents else { return };
            let answer = contents.and_then(|contents| serde_json::from_slice(&contents).ok());
            let asker = self.waiting().remove(id);
            let _ = asker
                .map(|asker| asker.send(answer.unwrap_or_else(|| Answer::Error(misanswered()))));
        }
        link.dismiss(&message).await;
    }
}

fn unanswered() -> Error {
    Error::Unavailable("no worker answered within an hour".into())
}

fn misanswered() -> Error {
    Error::Failed("a worker's answer could not be read".into())
}
