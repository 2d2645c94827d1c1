//! Contents that are larger than a message, in JetStream's object store.
//!
//! The library stores each try under a new id, and keeps the chunks of one that failed. Here a chunk's
//! id is fixed, so a retry adds no copy, and whatever was stored can be found and removed.

use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::object_store::{GetErrorKind, ObjectStore};
use async_nats::{HeaderMap, header};
use axum::body::Bytes;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::streams::{BUCKET, Fault};

const MAX_CHUNK_BYTES: usize = 512 << 10;
/// Its reader may have been placed on a node that is gone.
const CHUNK_PATIENCE: Duration = Duration::from_secs(4);
const REMOVAL_TRIES: usize = 10;

/// Dropping it removes the object, unless it has been handed over.
pub struct Upload {
    jetstream: Context,
    pub name: String,
    contents: Bytes,
    chunk_bytes: usize,
    stored_chunks: usize,
    is_whole: bool,
    pub is_handed_over: bool,
}

fn subjects(name: &str) -> [String; 2] {
    [
        format!("$O.{BUCKET}.C.{name}"),
        format!("$O.{BUCKET}.M.{}", URL_SAFE.encode(name)),
    ]
}

/// Returns the message's place in its stream, and whether its id had been seen before.
pub async fn publish(
    jetstream: &Context,
    subject: &str,
    headers: HeaderMap,
    payload: Bytes,
) -> Result<(u64, bool), Fault> {
    let stored = jetstream
        .publish_with_headers(subject.to_owned(), headers, payload)
        .await?
        .await?;
    // A cluster says 0 of an id that it has seen, but may never have stored.
    let place = Some(stored.sequence)
        .filter(|place| *place > 0)
        .ok_or("it is not stored yet")?;
    Ok((place, stored.duplicate))
}

pub fn with_id(id: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(header::NATS_MESSAGE_ID, id);
    headers
}

impl Upload {
    pub fn new(jetstream: &Context, contents: &Bytes, room: usize) -> Self {
        Self {
            jetstream: jetstream.clone(),
            name: nuid::next().to_string(),
            contents: contents.clone(),
            chunk_bytes: room.clamp(1, MAX_CHUNK_BYTES),
            stored_chunks: 0,
            is_whole: false,
            is_handed_over: false,
        }
    }

    /// Goes on from where it last failed.
    pub async fn store(&mut self) -> Result<(), Fault> {
        let ([of_chunks, of_metadata], name) = (subjects(&self.name), &self.name);
        for chunk in self
            .contents
            .chunks(self.chunk_bytes)
            .skip(self.stored_chunks)
        {
            let id = with_id(&format!("{name}.{}", self.stored_chunks));
            publish(
                &self.jetstream,
                &of_chunks,
                id,
                self.contents.slice_ref(chunk),
            )
            .await?;
            self.stored_chunks += 1;
        }
        if !self.is_whole {
            let about = serde_json::json!({
                "name": name, "nuid": name, "bucket": BUCKET,
                "size": self.contents.len(), "chunks": self.stored_chunks,
            });
            publish(
                &self.jetstream,
                &of_metadata,
                with_id(name),
                about.to_string().into(),
            )
            .await?;
            self.is_whole = true;
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(runtime) = Handle::try_current().ok().filter(|_| !self.is_handed_over) else {
            return;
        };
        let (jetstream, name) = (self.jetstream.clone(), std::mem::take(&mut self.name));
        runtime.spawn(async move {
            for _ in 0..REMOVAL_TRIES {
                if purge(&jetstream, &name).await.is_ok() {
                    break;
                }
                sleep(Duration::from_secs(1)).await;
            }
        });
    }
}

async fn purge(jetstream: &Context, name: &str) -> Result<(), Fault> {
    let stream = jetstream
        .get_stream_no_info(format!("OBJ_{BUCKET}"))
        .await?;
    for subject in subjects(name).iter().rev() {
        stream.purge().filter(subject).await?;
    }
    Ok(())
}

/// `None` if it is gone.
pub async fn read(objects: &ObjectStore, name: &str) -> Result<Option<Bytes>, Fault> {
    let mut object = match objects.get(name).await {
        Err(error) if error.kind() == GetErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    let mut contents = Vec::new();
    while contents.len() < object.info.size {
        contents.reserve(MAX_CHUNK_BYTES);
        if timeout(CHUNK_PATIENCE, object.read_buf(&mut contents)).await?? == 0 {
            return Err("the object is cut short".into());
        }
    }
    Ok(Some(contents.into()))
}
