//! Takes jobs from the queue, one for each free slot, and runs them under this machine's ceiling.

use std::sync::Arc;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::pull;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::link::{self, ANSWERS, Fault, JOBS, LEASE, Link, QueueSettings, RETRY};
use super::messages::{Answer, Question};
use crate::Log;
use crate::engine::Engine;
use crate::stop::Stop;
use crate::task::Error;

/// A job that ends each worker that takes it must not end them all.
const MAX_DELIVERIES: i64 = 5;

struct Worker {
    engine: Arc<Engine>,
    link: Link,
    stop: Stop,
    log: Log,
}

pub async fn work(
    engine: Arc<Engine>,
    settings: &QueueSettings,
    stop: Stop,
    log: Log,
) -> Result<(), String> {
    let link = Link::open(settings, log).await?;
    let consumer = link.consumer(JOBS.0, shared_by_workers()).await;
    consumer.map_err(|error| format!("cannot take jobs from the queue: {error}"))?;
    let worker = Arc::new(Worker {
        engine,
        link,
        stop: stop.clone(),
        log,
    });
    let slots = JoinSet::from_iter((0..worker.engine.jobs).map(|_| worker.clone().fill_a_slot()));
    log(&format!("taking jobs, {} at a time", worker.engine.jobs));
    tokio::select! {
        _ = slots.join_all() => {}
        () = stop.insisted() => {}
    }
    // The last acknowledgements may still be in the client's buffer.
    let _ = tokio::time::timeout(LEASE / 10, worker.link.jetstream.client().flush()).await;
    Ok(())
}

fn shared_by_workers() -> pull::Config {
    pull::Config {
        durable_name: Some("workers".into()),
        ack_wait: LEASE,
        max_ack_pending: -1,
        max_waiting: 65_536,
        ..pull::Config::default()
    }
}

impl Worker {
    async fn fill_a_slot(self: Arc<Self>) {
        while self.take_jobs().await.is_err() && !self.stop.is_asked() {
            sleep(RETRY).await;
        }
    }

    async fn take_jobs(&self) -> Result<(), Fault> {
        let consumer = tokio::select! {
            found = self.link.consumer(JOBS.0, shared_by_workers()) => found?,
            () = self.stop.clone().asked() => return Ok(()),
        };
        while !self.stop.is_asked() {
            let mut taken = None;
            link::pull(&consumer, 1, |message| taken = Some(message)).await?;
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
            Some(Ok(Question::Run(task))) => self
                .engine
                .run(*task, None)
                .await
                .map(|done| Answer::Done(done.into())),
            Some(Ok(Question::Runtimes)) => self.engine.runtimes().await.map(Answer::Runtimes),
            Some(Err(error)) => failed(format!("a worker could not read the job: {error}")),
            None => failed("the queue no longer has the job's contents".into()),
        };
        let contents = serde_json::to_vec(&answer.unwrap_or_else(Answer::Error))?.into();
        let front = message.subject.rsplit('.').next().unwrap_or_default();
        let subject = format!("{}.{front}", ANSWERS.1);
        self.link
            .send(&subject, link::id_of(message), &contents)
            .await?;
        self.link.dismiss(message).await;
        Ok(())
    }
}
