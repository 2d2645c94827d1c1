//! Takes jobs from the queue, one for each free slot, and runs them under this machine's ceiling.

use std::sync::Arc;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::PullConsumer;
use axum::Router;
use fumehood_policy::printable;
use futures_util::StreamExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::attend::Attendant;
use super::connect::QueueSettings;
use super::health;
use super::link::{self, Link, RETRY, STARTING_PATIENCE};
use super::messages::{Answer, Question};
use super::streams::{ANSWERS, Fault, JOBS, LEASE, READY, shared_by_workers};
use crate::Log;
use crate::engine::Engine;
use crate::sandboxes::Registry;
use crate::stop::Stop;
use crate::task::{Client, Done, Error, Task};

/// A job that ends each worker that takes it must not end them all.
const MAX_DELIVERIES: i64 = 5;

struct Worker {
    engine: Arc<Engine>,
    link: Link,
    /// It is only a name, and so outlasts the consumer's being lost and made again.
    consumer: PullConsumer,
    stop: Stop,
    log: Log,
}

/// `routes` serve the registry's sandboxes.
pub async fn work(
    registry: Arc<Registry>,
    routes: Router,
    settings: &QueueSettings,
    stop: Stop,
    log: Log,
) -> Result<(), String> {
    let reach = async {
        let link = Link::open_when_up(settings, log).await?;
        let (started, mut has_said) = (Instant::now(), false);
        loop {
            match link.consumer(JOBS.0, shared_by_workers()).await {
                Ok(consumer) => return Ok((link, consumer)),
                Err(error)
                    if (!link.is_in_a_cluster() && link.is_connected())
                        || started.elapsed() > STARTING_PATIENCE =>
                {
                    return Err(format!("cannot take jobs from the queue: {error}"));
                }
                Err(error) if !std::mem::replace(&mut has_said, true) => {
                    log(&format!("cannot take jobs yet: {error}"))
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    };
    let (link, consumer) = tokio::select! {
        reached = reach => reached?,
        () = stop.clone().asked() => return Ok(()),
    };
    let attendant = Attendant::new(
        link.jetstream.client(),
        registry.clone(),
        routes,
        stop.clone(),
    );
    let worker = Arc::new(Worker {
        engine: registry.engine.clone(),
        link,
        consumer,
        stop: stop.clone(),
        log,
    });
    let slots = JoinSet::from_iter((0..worker.engine.jobs).map(|_| worker.clone().fill_a_slot()));
    log(&format!("taking jobs, {} at a time", worker.engine.jobs));
    tokio::select! {
        () = async { slots.join_all().await; attendant.drained().await } => {}
        never = attendant.attend() => match never {},
        never = health::watch(&worker.link, |_| {}) => match never {},
        Err(error) = worker.tell_readiness() => return Err(error.to_string()),
        () = stop.insisted() => {}
    }
    attendant.leave().await;
    // The last acknowledgements may still be in the client's buffer.
    let _ = tokio::time::timeout(LEASE / 10, worker.link.jetstream.client().flush()).await;
    Ok(())
}

impl Worker {
    async fn fill_a_slot(self: Arc<Self>) {
        while self.take_jobs().await.is_err() && !self.stop.is_asked() {
            sleep(RETRY).await;
        }
    }

    async fn take_jobs(&self) -> Result<(), Fault> {
        while !self.stop.is_asked() {
            let mut taken = None;
            link::pull(&self.consumer, 1, |message| taken = Some(message)).await?;
            let Some(message) = taken else { continue };
            let answered = tokio::select! {
                answered = self.answer(&message) => answered,
                withdrawn = self.await_withdrawal(&message) => withdrawn,
                never = link::renew_lease(&message) => match never {},
            };
            if let Err(error) = answered {
                (self.log)(&format!("a job is left for another try: {error}"));
            }
        }
        Ok(())
    }

    async fn tell_readiness(&self) -> Result<(), Fault> {
        let client = self.link.jetstream.client();
        let mut questions = client.subscribe(READY).await?;
        while let Some(question) = questions.next().await {
            if let Some(asker) = question.reply
                && !self.stop.is_asked()
                && self.engine.is_ready().await
            {
                let _ = client.publish(asker, "".into()).await;
            }
        }
        Ok(())
    }

    async fn run(&self, task: Task) -> Result<Answer, Error> {
        let (id, client) = (printable(&task.request_id), printable(&task.client.name));
        let done = self.engine.run(task, None).await;
        let ran = done.as_ref().ok();
        tracing::info!(
            request_id = id,
            client = Some(client).filter(|it| !it.is_empty()),
            outcome = ran.map(Done::outcome),
            verdict = ran.and_then(Done::verdict).map(|it| it.to_string()),
            "job"
        );
        done.map(|done| Answer::Done(done.into()))
    }

    /// Its client may leave, or another worker answer it.
    async fn await_withdrawal(&self, message: &Message) -> Result<(), Fault> {
        let place = message.info()?.stream_sequence;
        loop {
            sleep(LEASE / 4).await;
            if self
                .link
                .holds(place, link::id_of(message))
                .await
                .is_ok_and(|holds| !holds)
            {
                return Ok(());
            }
        }
    }

    async fn answer(&self, message: &Message) -> Result<(), Fault> {
        let failed = |why: String| Err(Error::Failed(why));
        let contents = self.link.contents(message).await?;
        let answer = match contents.map(|contents| serde_json::from_slice(&contents)) {
            _ if message.info()?.delivered > MAX_DELIVERIES => failed(format!(
                "{MAX_DELIVERIES} workers took this job, and none finished it"
            )),
            Some(Ok(Question::Run(task) | Question::RunInFull(task))) => self.run(*task).await,
            Some(Ok(Question::Runtimes)) => self
                .engine
                .runtimes(&Client::default())
                .await
                .map(Answer::Runtimes),
            Some(Err(error)) => failed(format!("a worker could not read the job: {error}")),
            None => failed("the queue no longer has the job's contents".into()),
        };
        let contents = serde_json::to_vec(&answer.unwrap_or_else(Answer::Error))?.into();
        let front = message.subject.rsplit('.').next().unwrap_or_default();
        let subject = format!("{}.{front}", ANSWERS.1);
        let sent = self
            .link
            .send(&subject, link::id_of(message), &contents)
            .await?;
        if let Some(mut object) = sent.object {
            object.is_handed_over = !sent.is_duplicate;
        }
        self.link.dismiss(message).await;
        Ok(())
    }
}
