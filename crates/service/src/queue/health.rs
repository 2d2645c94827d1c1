//! Watches whether the queue works from here.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::{HeaderMap, header};
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::objects;
use super::streams::{BUCKET, Fault, JOBS, WORKERS, shared_by_workers};

const INTERVAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(2);
/// How long the queue may fail before another node is tried, at first and at most.
const MOVE_AFTER: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(60)];

/// Tells what the workers' consumer holds, or `None` while the queue fails.
pub async fn watch(link: &Link, mut tell: impl FnMut(Option<&Info>)) -> Infallible {
    let [first, longest] = MOVE_AFTER;
    let (mut worked, mut patience) = (Instant::now(), first);
    loop {
        let seen = timeout(PATIENCE, probe(link))
            .await
            .ok()
            .and_then(Result::ok);
        tell(seen.as_ref());
        if seen.is_some() {
            (worked, patience) = (Instant::now(), first);
        } else if link.is_in_a_cluster() && link.is_connected() && worked.elapsed() > patience {
            // A node that is cut off from the others still answers pings.
            let _ = timeout(PATIENCE, link.jetstream.client().force_reconnect()).await;
            (worked, patience) = (Instant::now(), longest.min(patience * 2));
        }
        sleep(INTERVAL).await;
    }
}

async fn probe(link: &Link) -> Result<Info, Fault> {
    let stream = link.jetstream.get_stream_no_info(JOBS.0).await?;
    let info = match stream.consumer_info(WORKERS).await {
        Err(error)
            if matches!(
                error.kind(),
                ConsumerInfoErrorKind::NotFound | ConsumerInfoErrorKind::StreamNotFound
            ) =>
        {
            link.consumer(JOBS.0, shared_by_workers())
                .await?
                .cached_info()
                .clone()
        }
        info => info?,
    };
    if link.is_in_a_cluster() {
        // A leader that has lost its followers answers for a while yet, but can store nothing.
        let mut replacing = HeaderMap::new();
        replacing.insert(header::HeaderName::from_static("Nats-Rollup"), "sub");
        let subject = format!("$O.{BUCKET}.C.heartbeat");
        objects::publish(&link.jetstream, &subject, replacing, "".into()).await?;
        if info.cluster.as_ref().is_some_and(|it| it.leader.is_none()) {
            return Err("the consumer has no leader".into());
        }
    }
    Ok(info)
}
