//! The streams and the bucket. What exists is left as it is, so an operator can make it first.

use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::context::{Context, CreateStreamErrorKind};
use async_nats::jetstream::object_store::{self, ObjectStore};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};

pub type Fault = async_nats::Error;

/// A stream's name, and the start of its subjects. A front end's name ends each subject.
pub const JOBS: (&str, &str) = ("FUMEHOOD_V1_JOBS", "fumehood.v1.jobs");
pub const ANSWERS: (&str, &str) = ("FUMEHOOD_V1_ANSWERS", "fumehood.v1.answers");
pub const BUCKET: &str = "fumehood-v1";
/// The consumer that workers share.
pub const WORKERS: &str = "workers";
/// Each worker that could run a job answers a request on this.
pub const READY: &str = "fumehood.v1.ready";
/// The heartbeats of workers and front ends.
pub const BEATS: &str = "fumehood.v1.beats";
/// With a worker's name, where it is asked about its sandboxes.
pub const SANDBOXES: &str = "fumehood.v1.sandboxes";

/// How long a job, an answer or an object is kept.
pub const LIFETIME: Duration = Duration::from_secs(3600);
/// A message whose taker has been silent for this long is given out again.
pub const LEASE: Duration = Duration::from_secs(10);
/// The fewest that outlast the loss of a node.
pub const REPLICAS: usize = 3;

pub fn shared_by_workers() -> pull::Config {
    pull::Config {
        durable_name: Some(WORKERS.into()),
        ack_wait: LEASE,
        max_ack_pending: -1,
        max_waiting: 65_536,
        ..pull::Config::default()
    }
}

/// Returns the bucket, and how many replicas the streams have.
pub async fn furnish(
    jetstream: &Context,
    mut replicas: usize,
) -> Result<(ObjectStore, usize), Fault> {
    for (name, subjects) in [JOBS, ANSWERS] {
        let config = stream::Config {
            name: name.into(),
            subjects: vec![format!("{subjects}.*")],
            retention: RetentionPolicy::WorkQueue,
            max_age: LIFETIME,
            // Should an operator set a limit, it turns new jobs away and drops none.
            discard: DiscardPolicy::New,
            num_replicas: replicas,
            ..stream::Config::default()
        };
        replicas = jetstream
            .get_or_create_stream(config)
            .await?
            .cached_info()
            .config
            .num_replicas;
    }
    if let Ok(objects) = jetstream.get_object_store(BUCKET).await {
        return Ok((objects, replicas));
    }
    let config = object_store::Config {
        bucket: BUCKET.into(),
        max_age: LIFETIME,
        num_replicas: replicas,
        ..object_store::Config::default()
    };
    Ok((jetstream.create_object_store(config).await?, replicas))
}

/// Whether the cluster has a leader, which found no place for a stream.
pub fn lacks_nodes(fault: &Fault) -> bool {
    use async_nats::jetstream::{ErrorCode, context::CreateStreamError};
    let kind = fault
        .downcast_ref::<CreateStreamError>()
        .map(CreateStreamError::kind);
    let codes = [
        ErrorCode::CLUSTER_NO_PEERS,
        ErrorCode::INSUFFICIENT_RESOURCES,
    ];
    matches!(kind, Some(CreateStreamErrorKind::JetStream(error)) if codes.contains(&error.error_code()))
}
