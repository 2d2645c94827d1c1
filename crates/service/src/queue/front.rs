//! Puts questions to the workers, and waits for the first answer to each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::pull;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::link::{self, ANSWERS, Fault, JOBS, LIFETIME, Link, RETRY};
use super::{Answer, Question, QueueSettings};
use crate::Log;
use crate::engine::Live;
use crate::task::{Done, Error, Runtime, Task};

/// How long NATS may be away before a new job is turned down.
const SENDING_PATIENCE: Duration = Duration::from_secs(60);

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
            let jetstream = self.front.link.jetstream.clone();
            runtime.spawn(async move {
                jetstream
                    .get_stream_no_info(JOBS.0)
                    .await
                    .ok()?
                    .delete_message(place)
                    .await
                    .ok()
            });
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
        let (subject, started) = (format!("{}.{}", JOBS.1, self.name), Instant::now());
        asked.place = loop {
            match self.link.send(&subject, &asked.id, &contents).await {
                Ok(place) => break Some(place),
                Err(_) if started.elapsed() < SENDING_PATIENCE => sleep(RETRY).await,
                Err(error) => {
                    return Err(Error::Unavailable(format!(
                        "the queue did not take the job: {error}"
                    )));
                }
            }
        };
        drop(contents);
        match timeout(LIFETIME, answered).await {
            Ok(Ok(Answer::Error(error))) => Err(error),
            Ok(Ok(answer)) => Ok(answer),
            _ => Err(Error::Unavailable(
                "no worker answered within an hour".into(),
            )),
        }
    }

    async fn take_answers(self: &Arc<Self>) -> Result<(), Fault> {
        let config = pull::Config {
            durable_name: Some(self.name.clone()),
            filter_subject: format!("{}.{}", ANSWERS.1, self.name),
            ack_wait: Duration::from_secs(10),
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
        let Ok(contents) = self.link.contents(&message).await else {
            return;
        };
        let answer = contents.and_then(|contents| serde_json::from_slice(&contents).ok());
        let asker = self.waiting().remove(link::id_of(&message));
        let _ =
            asker.map(|asker| asker.send(answer.unwrap_or_else(|| Answer::Error(misanswered()))));
        self.link.dismiss(&message).await;
    }
}

fn misanswered() -> Error {
    Error::Failed("a worker's answer could not be read".into())
}
