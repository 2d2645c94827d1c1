//! Puts questions to the workers, and waits for the first answer to each.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::pull;
use axum::body::Bytes;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::link::{self, ANSWERS, Fault, JOBS, LEASE, LIFETIME, Link, QueueSettings, RETRY};
use super::messages::{Answer, Question};
use crate::Log;
use crate::engine::Live;
use crate::task::{Done, Error, Runtime, Task};

/// How often a waiting job is looked for, while the connection lasts.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

type Waiting = HashMap<String, oneshot::Sender<Answer>>;

pub struct Front {
    link: Link,
    name: String,
    waiting: Mutex<Waiting>,
}

/// Withdraws a question whose asker has left.
struct Asked {
    front: Arc<Front>,
    id: String,
    place: Option<u64>,
}

impl Drop for Asked {
    fn drop(&mut self) {
        let is_unanswered = self.front.waiting().remove(&self.id).is_some();
        if let Some(place) = self.place.filter(|_| is_unanswered)
            && let Ok(runtime) = Handle::try_current()
        {
            let (front, id) = (self.front.clone(), std::mem::take(&mut self.id));
            runtime.spawn(async move { front.link.withdraw(place, &id).await.ok() });
        }
    }
}

impl Front {
    pub async fn connect(settings: &QueueSettings, log: Log) -> Result<Arc<Self>, String> {
        let front = Arc::new(Self {
            link: Link::open(settings, log).await?,
            name: link::unique_name(),
            waiting: Mutex::default(),
        });
        let listener = front.clone();
        tokio::spawn(async move {
            loop {
                let _ = listener.take_answers().await;
                sleep(RETRY).await;
            }
        });
        Ok(front)
    }

    pub fn is_connected(&self) -> bool {
        self.link.jetstream.client().connection_state() == State::Connected
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Output crosses the queue with the answer, so `live` gets it all at the end.
    pub async fn run(self: &Arc<Self>, task: Task, live: Option<Live>) -> Result<Done, Error> {
        let Answer::Done(done) = self.ask(&Question::Run(task.into())).await? else {
            return Err(misanswered());
        };
        for (live, stage) in live.iter().zip(done.run()) {
            let _ = stage
                .output
                .iter()
                .try_for_each(|chunk| live.send(chunk.clone()));
        }
        Ok(*done)
    }

    pub async fn runtimes(self: &Arc<Self>) -> Result<Vec<Runtime>, Error> {
        match self.ask(&Question::Runtimes).await? {
            Answer::Runtimes(runtimes) => Ok(runtimes),
            _ => Err(misanswered()),
        }
    }

    async fn ask(self: &Arc<Self>, question: &Question) -> Result<Answer, Error> {
        let contents = serde_json::to_vec(question)
            .map_err(|error| Error::Failed(error.to_string()))?
            .into();
        let (answer, answered) = oneshot::channel();
        let mut asked = Asked {
            front: self.clone(),
            id: link::unique_name(),
            place: None,
        };
        self.waiting().insert(asked.id.clone(), answer);
        let answer = tokio::select! {
            answer = timeout(LIFETIME, answered) => answer,
            Err(error) = self.keep_stored(&mut asked, &contents) => {
                return Err(Error::Unavailable(format!("the queue did not take the job: {error}")));
            }
        };
        match answer {
            Ok(Ok(Answer::Error(error))) => Err(error),
            Ok(Ok(answer)) => Ok(answer),
            _ => Err(Error::Unavailable(
                "no worker answered within an hour".into(),
            )),
        }
    }

    /// Sends the job, and sends it again if NATS has lost it, as when it comes back without its store.
    async fn keep_stored(&self, asked: &mut Asked, contents: &Bytes) -> Result<Infallible, Fault> {
        let subject = format!("{}.{}", JOBS.1, self.name);
        loop {
            let mut seen = (self.link.times_connected(), Instant::now());
            let place = *asked
                .place
                .insert(self.link.send(&subject, &asked.id, contents).await?);
            loop {
                sleep(Duration::from_secs(1)).await;
                let connected = self.link.times_connected();
                if connected != seen.0 || seen.1.elapsed() > CHECK_INTERVAL {
                    match self.link.holds(place, &asked.id).await {
                        Ok(true) => seen = (connected, Instant::now()),
                        Ok(false) => break,
                        Err(_) => {}
                    }
                }
            }
        }
    }

    async fn take_answers(self: &Arc<Self>) -> Result<(), Fault> {
        let config = pull::Config {
            durable_name: Some(self.name.clone()),
            filter_subject: format!("{}.{}", ANSWERS.1, self.name),
            ack_wait: LEASE,
            inactive_threshold: Duration::from_secs(60),
            ..pull::Config::default()
        };
        let consumer = self.link.consumer(ANSWERS.0, config).await?;
        loop {
            link::pull(&consumer, 256, |message| {
                drop(tokio::spawn(self.clone().deliver(message)))
            })
            .await?;
        }
    }

    async fn deliver(self: Arc<Self>, message: Message) {
        let id = link::id_of(&message);
        if self.waiting().contains_key(id) {
            let contents = tokio::select! {
                contents = self.link.contents(&message) => contents,
                never = link::renew_lease(&message) => match never {},
            };
            let Ok(contents) = contents else { return };
            let answer = contents.and_then(|contents| serde_json::from_slice(&contents).ok());
            let asker = self.waiting().remove(id);
            let _ = asker
                .map(|asker| asker.send(answer.unwrap_or_else(|| Answer::Error(misanswered()))));
        }
        self.link.dismiss(&message).await;
    }
}

fn misanswered() -> Error {
    Error::Failed("a worker's answer could not be read".into())
}
