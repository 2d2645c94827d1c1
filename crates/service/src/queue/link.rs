//! The connection to NATS, the streams in it, and messages of any size.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::object_store::{self, GetErrorKind, ObjectMetadata, ObjectStore};
use async_nats::jetstream::stream::{self, DiscardPolicy, RawMessageErrorKind, RetentionPolicy};
use async_nats::jetstream::{self, AckKind, Message};
use async_nats::{ConnectOptions, Event, HeaderMap, ServerAddr, header};
use axum::body::Bytes;
use futures_util::StreamExt;
use tokio::io::AsyncReadExt;

use crate::Log;

pub struct QueueSettings {
    /// One or more, joined by commas. The first may hold a user and password, or a token.
    pub url: String,
    pub credentials: Option<PathBuf>,
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

/// A stream's name, and the start of its subjects. A front end's name ends each subject.
pub const JOBS: (&str, &str) = ("FUMEHOOD_V1_JOBS", "fumehood.v1.jobs");
pub const ANSWERS: (&str, &str) = ("FUMEHOOD_V1_ANSWERS", "fumehood.v1.answers");
const BUCKET: &str = "fumehood-v1";
/// Says that the message's contents are in the bucket, under this name.
const OBJECT: &str = "Fumehood-Object";

/// How long a job, an answer or an object is kept.
pub const LIFETIME: Duration = Duration::from_secs(3600);
/// One wait for messages. A request that a restarting server forgot is made again after it.
const PULL: Duration = Duration::from_secs(1);
/// A message whose taker has been silent for this long is given out again.
pub const LEASE: Duration = Duration::from_secs(10);
/// How long NATS may be away before a message is given up.
const SENDING_PATIENCE: Duration = Duration::from_secs(60);
pub const RETRY: Duration = Duration::from_millis(200);
const OBJECT_PATIENCE: Duration = Duration::from_secs(60);
const ROOM_FOR_HEADERS: usize = 1024;

pub type Fault = async_nats::Error;

pub struct Link {
    pub jetstream: jetstream::Context,
    objects: ObjectStore,
}

fn options(settings: &QueueSettings, first: Option<&ServerAddr>, log: Log) -> ConnectOptions {
    let mut options =
        ConnectOptions::new()
            .name("fumehood")
            .event_callback(move |event| async move {
                match event {
                    Event::Disconnected => log("the queue is out of reach; trying again"),
                    Event::ServerError(error) => log(&format!("the queue says: {error}")),
                    _ => {}
                }
            });
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    options = match first.map(|address| (address.username(), address.password())) {
        Some((Some(user), Some(password))) => {
            options.user_and_password(decode(user), decode(password))
        }
        Some((Some(token), None)) => options.token(decode(token)),
        _ => options,
    };
    if let Some(authority) = &settings.authority {
        options = options
            .add_root_certificates(authority.clone())
            .require_tls(true);
    }
    if let Some((certificate, key)) = settings.certificate_and_key.clone() {
        options = options
            .add_client_certificate(certificate, key)
            .require_tls(true);
    }
    options
}

impl Link {
    /// No message repeats the URL, which may hold a password.
    pub async fn open(settings: &QueueSettings, log: Log) -> Result<Self, String> {
        let addresses: Vec<ServerAddr> = (settings.url.split(',').map(|url| url.trim().parse()))
            .collect::<Result<_, _>>()
            .map_err(|_| "the queue's URL is not like nats://HOST:4222 or tls://HOST:4222")?;
        let mut options = options(settings, addresses.first(), log);
        if let Some(path) = &settings.credentials {
            let read = options.credentials_file(path).await;
            options = read.map_err(|error| format!("cannot use {}: {error}", path.display()))?;
        }
        let client = options.connect(addresses).await;
        let jetstream =
            jetstream::new(client.map_err(|error| format!("cannot reach the queue: {error}"))?);
        let objects = furnish(&jetstream).await.map_err(|error| {
            format!(
                "cannot make the queue's streams: {error}; is nats-server running with --jetstream?"
            )
        })?;
        Ok(Self { jetstream, objects })
    }

    /// Makes the streams too, should the server have come back without them.
    pub async fn consumer(
        &self,
        stream: &str,
        config: pull::Config,
    ) -> Result<PullConsumer, Fault> {
        furnish(&self.jetstream).await?;
        let name = config.durable_name.clone().unwrap_or_default();
        let stream = self.jetstream.get_stream_no_info(stream).await?;
        Ok(stream.get_or_create_consumer(&name, config).await?)
    }

    /// Returns the message's place in its stream, once it is stored. A repeated `id` is stored once.
    pub async fn send(&self, subject: &str, id: &str, contents: &Bytes) -> Result<u64, Fault> {
        let started = tokio::time::Instant::now();
        loop {
            match self.send_once(subject, id, contents).await {
                Err(_) if started.elapsed() < SENDING_PATIENCE => tokio::time::sleep(RETRY).await,
                sent => return sent,
            }
        }
    }

    async fn send_once(&self, subject: &str, id: &str, contents: &Bytes) -> Result<u64, Fault> {
        let room = self
            .jetstream
            .client()
            .server_info()
            .max_payload
            .saturating_sub(ROOM_FOR_HEADERS);
        let (mut headers, mut payload) = (HeaderMap::new(), contents.clone());
        headers.insert(header::NATS_MESSAGE_ID, id);
        if contents.len() > room {
            let name = unique_name();
            headers.insert(OBJECT, name.as_str());
            let about = ObjectMetadata {
                name,
                chunk_size: Some(room.clamp(1, 512 << 10)),
                ..ObjectMetadata::default()
            };
            self.objects
                .put(about, &mut &*std::mem::take(&mut payload))
                .await?;
        }
        let stored = self
            .jetstream
            .publish_with_headers(subject.to_owned(), headers, payload)
            .await?;
        // A cluster says 0 of an id that it has seen, but may never have stored.
        Ok(Some(stored.await?.sequence)
            .filter(|place| *place > 0)
            .ok_or("it is not stored yet")?)
    }

    /// `None` if they were in an object that is gone.
    pub async fn contents(&self, message: &Message) -> Result<Option<Bytes>, Fault> {
        let Some(name) = header_of(message, OBJECT) else {
            return Ok(Some(message.payload.clone()));
        };
        let mut object = match self.objects.get(name).await {
            Err(error) if error.kind() == GetErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let mut contents = Vec::new();
        tokio::time::timeout(OBJECT_PATIENCE, object.read_to_end(&mut contents)).await??;
        Ok(Some(contents.into()))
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
        if message.ack().await.is_ok()
            && let Some(name) = header_of(message, OBJECT)
        {
            let _ = self.objects.delete(name).await;
        }
    }
}

/// Waits a short while for up to `most` messages. After an error, get the consumer again.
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
    tokio::time::timeout(PULL * 3, batch).await?
}

pub async fn renew_lease(message: &Message) -> Infallible {
    loop {
        tokio::time::sleep(LEASE / 4).await;
        let _ = message.ack_with(AckKind::Progress).await;
    }
}

/// What exists is left as it is, so an operator can make it first, with replicas or limits.
async fn furnish(jetstream: &jetstream::Context) -> Result<ObjectStore, Fault> {
    for (name, subjects) in [JOBS, ANSWERS] {
        let config = stream::Config {
            name: name.into(),
            subjects: vec![format!("{subjects}.*")],
            retention: RetentionPolicy::WorkQueue,
            max_age: LIFETIME,
            // Should an operator set a limit, it turns new jobs away and drops none.
            discard: DiscardPolicy::New,
            ..stream::Config::default()
        };
        jetstream.get_or_create_stream(config).await?;
    }
    if let Ok(objects) = jetstream.get_object_store(BUCKET).await {
        return Ok(objects);
    }
    let config = object_store::Config {
        bucket: BUCKET.into(),
        max_age: LIFETIME,
        ..object_store::Config::default()
    };
    Ok(jetstream.create_object_store(config).await?)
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
