//! Messages of any size, through the queue's streams.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::header;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::object_store::ObjectStore;
use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::jetstream::{self, AckKind, Message};
use axum::body::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use super::connect::{Obstacle, QueueSettings, connect};
use super::objects::{self, Upload};
use super::streams::{self, Fault, JOBS, LEASE, REPLICAS, furnish};
use crate::Log;

/// Says that the message's contents are in the bucket, under this name.
const OBJECT: &str = "Fumehood-Object";

/// One wait for messages. A request that a restarting server forgot is made again after it.
const PULL: Duration = Duration::from_secs(1);
/// For one request. A cluster that is choosing a leader drops them without a word.
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
/// How long NATS may be away before a message is given up.
pub const SENDING_PATIENCE: Duration = Duration::from_secs(60);
/// How long a server waits for NATS as it starts, and for a cluster to have room for three replicas.
pub const STARTING_PATIENCE: Duration = Duration::from_secs(600);
const REPLICA_PATIENCE: Duration = Duration::from_secs(60);
pub const RETRY: Duration = Duration::from_millis(200);
const ROOM_FOR_HEADERS: usize = 1024;

pub struct Link {
    pub jetstream: jetstream::Context,
    objects: ObjectStore,
    replicas: usize,
}

/// A message that is stored.
pub struct Sent {
    /// In its stream.
    pub place: u64,
    /// Whether an earlier one with its id stands for it.
    pub is_duplicate: bool,
    pub object: Option<Upload>,
}

impl Link {
    /// `short_since` is when the cluster first had too few nodes.
    pub async fn open(
        settings: &QueueSettings,
        short_since: &mut Option<Instant>,
        log: Log,
    ) -> Result<Self, Obstacle> {
        let client = connect(settings, log).await?;
        let about = client.server_info();
        let mut jetstream = jetstream::new(client);
        jetstream.set_timeout(REQUEST_PATIENCE);
        let is_small = short_since.is_some_and(|since| since.elapsed() > REPLICA_PATIENCE);
        let wanted = if about.cluster.is_none() || is_small {
            1
        } else {
            REPLICAS
        };
        let (objects, replicas) = furnish(&jetstream, wanted).await.map_err(|error| {
            if streams::lacks_nodes(&error) {
                short_since.get_or_insert_with(Instant::now);
            }
            let problem = format!("cannot make the queue's streams: {error}");
            match about.cluster.is_some() || about.jetstream {
                true => Obstacle::Passing(problem),
                false => Obstacle::Lasting(problem + "; is nats-server running with --jetstream?"),
            }
        })?;
        if about.cluster.is_some() && replicas < REPLICAS {
            log(&format!(
                "the queue's streams have fewer than {REPLICAS} replicas, so they stop if their node does"
            ));
        }
        Ok(Self {
            jetstream,
            objects,
            replicas,
        })
    }

    pub async fn open_when_up(settings: &QueueSettings, log: Log) -> Result<Self, String> {
        let (started, mut short_since, mut said) = (Instant::now(), None, Vec::new());
        loop {
            match Self::open(settings, &mut short_since, log).await {
                Ok(link) => return Ok(link),
                Err(Obstacle::Passing(why)) if started.elapsed() < STARTING_PATIENCE => {
                    if !said.contains(&why) {
                        log(&format!("{why}; waiting for it"));
                        said.push(why);
                    }
                    sleep(RETRY * 2).await;
                }
                Err(Obstacle::Passing(why) | Obstacle::Lasting(why)) => return Err(why),
            }
        }
    }

    pub fn is_connected(&self) -> bool {
        self.jetstream.client().connection_state() == State::Connected
    }

    pub fn is_in_a_cluster(&self) -> bool {
        self.jetstream.client().server_info().cluster.is_some()
    }

    /// Makes the streams too, should the server have come back without them.
    pub async fn consumer(
        &self,
        stream: &str,
        config: pull::Config,
    ) -> Result<PullConsumer, Fault> {
        furnish(&self.jetstream, self.replicas).await?;
        let name = config.durable_name.clone().unwrap_or_default();
        let stream = self.jetstream.get_stream_no_info(stream).await?;
        Ok(stream.get_or_create_consumer(&name, config).await?)
    }

    /// Returns once the message is stored. A repeated `id` is stored once.
    pub async fn send(&self, subject: &str, id: &str, contents: &Bytes) -> Result<Sent, Fault> {
        let room =
            (self.jetstream.client().server_info().max_payload).saturating_sub(ROOM_FOR_HEADERS);
        let (mut headers, mut payload) = (objects::with_id(id), contents.clone());
        let mut object =
            (contents.len() > room).then(|| Upload::new(&self.jetstream, contents, room));
        if let Some(object) = &object {
            headers.insert(OBJECT, object.name.as_str());
            payload.clear();
        }
        let (started, mut tries) = (Instant::now(), 0);
        loop {
            let sent = async {
                if let Some(object) = &mut object {
                    object.store().await?;
                }
                tries += 1;
                objects::publish(&self.jetstream, subject, headers.clone(), payload.clone()).await
            };
            match timeout(
                (started + SENDING_PATIENCE + REQUEST_PATIENCE) - Instant::now(),
                sent,
            )
            .await?
            {
                // A try that seemed to fail may be the one that was stored.
                Ok((place, was_seen)) => {
                    return Ok(Sent {
                        place,
                        is_duplicate: was_seen && tries == 1,
                        object,
                    });
                }
                Err(_) if started.elapsed() < SENDING_PATIENCE => sleep(RETRY).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if they were in an object that is gone.
    pub async fn contents(&self, message: &Message) -> Result<Option<Bytes>, Fault> {
        let Some(name) = header_of(message, OBJECT) else {
            return Ok(Some(message.payload.clone()));
        };
        let started = Instant::now();
        loop {
            match objects::read(&self.objects, name).await {
                Err(_) if started.elapsed() < SENDING_PATIENCE => sleep(RETRY).await,
                read => return read,
            }
        }
    }

    /// Whether a job is still stored. A stream that was lost and made again uses its places anew.
    pub async fn holds(&self, place: u64, id: &str) -> Result<bool, Fault> {
        match self
            .jetstream
            .get_stream_no_info(JOBS.0)
            .await?
            .get_raw_message(place)
            .await
        {
            Ok(stored) => Ok(stored
                .headers
                .get(header::NATS_MESSAGE_ID)
                .is_some_and(|it| it.as_str() == id)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn withdraw(&self, place: u64, id: &str) -> Result<(), Fault> {
        if self.holds(place, id).await? {
            self.jetstream
                .get_stream_no_info(JOBS.0)
                .await?
                .delete_message(place)
                .await?;
        }
        Ok(())
    }

    pub fn times_connected(&self) -> u64 {
        self.jetstream
            .client()
            .statistics()
            .connects
            .load(Ordering::Relaxed)
    }

    /// If this fails, the message comes again, or its object expires.
    pub async fn dismiss(&self, message: &Message) {
        let Some(name) = header_of(message, OBJECT) else {
            return drop(message.ack().await);
        };
        // Only once the server has confirmed it is the object sure not to be needed again.
        if timeout(REQUEST_PATIENCE, message.double_ack())
            .await
            .is_ok_and(|acked| acked.is_ok())
        {
            let _ = self.objects.delete(name).await;
        }
    }
}

/// Waits a short while for up to `most` messages. After an error, the consumer may be gone.
pub async fn pull(
    consumer: &PullConsumer,
    most: usize,
    mut take: impl FnMut(Message),
) -> Result<(), Fault> {
    let batch = async {
        let mut messages = consumer
            .batch()
            .max_messages(most)
            .expires(PULL)
            .messages()
            .await?;
        while let Some(message) = messages.next().await {
            take(message?);
        }
        Ok(())
    };
    // The server ends each wait itself, unless it has lost the request or the consumer.
    timeout(PULL * 2, batch).await?
}

pub async fn renew_lease(message: &Message) -> Infallible {
    loop {
        sleep(LEASE / 4).await;
        let _ = message.ack_with(AckKind::Progress).await;
    }
}

fn header_of(message: &Message, name: impl header::IntoHeaderName) -> Option<&str> {
    message
        .headers
        .as_ref()?
        .get(name)
        .map(|value| value.as_str())
}

pub fn id_of(message: &Message) -> &str {
    header_of(message, header::NATS_MESSAGE_ID).unwrap_or_default()
}

pub fn unique_name() -> String {
    nuid::next().to_string()
}
