//! Accepts connections, and bounds their number and how long a client can keep one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{sleep, timeout};

use super::activity::{Activity, Phase, WatchedBody, WatchedStream};
use super::record::Record;
use super::server::Server;
use crate::stop::Stop;

/// Beyond those that the backlog's requests hold.
const SPARE_CONNECTIONS: usize = 1024;
/// For a request's headers.
const MAX_BUFFER_BYTES: usize = 128 << 10;
const TICK: Duration = Duration::from_millis(500);
/// A client that has just connected, or been answered, is given this long before it must make room.
const LEAST_STAY: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

type Open = HashMap<Id, (Arc<Activity>, AbortHandle)>;

/// Returns once it has been told to stop, and every connection has ended.
pub async fn serve(listener: TcpListener, routes: Router, server: Arc<Server>, stop: Stop) {
    let backlog = server.settings.backlog;
    // Sandboxes need descriptors too.
    let descriptors = getrlimit(Resource::Nofile)
        .current
        .and_then(|it| usize::try_from(it).ok());
    let most =
        (backlog.saturating_add(SPARE_CONNECTIONS)).min(descriptors.unwrap_or(usize::MAX) / 2);
    let (mut tasks, mut open) = (JoinSet::new(), Open::new());
    loop {
        let is_full = open.len() > most;
        if is_full {
            make_room(&open);
        }
        tokio::select! {
            biased;
            () = stop.clone().asked() => break,
            Some(ended) = tasks.join_next_with_id() => drop(open.remove(&ended.map_or_else(|it| it.id(), |(id, ())| id))),
            () = sleep(LEAST_STAY / 5), if is_full => {}
            accepted = listener.accept(), if !is_full => match accepted {
                Ok((stream, _)) => {
                    let activity = Arc::new(Activity::new());
                    let task = tasks.spawn(attend(stream, routes.clone(), server.clone(), activity.clone(), stop.clone()));
                    open.insert(task.id(), (activity, task));
                }
                Err(_) => {
                    make_room(&open);
                    sleep(LEAST_STAY / 5).await;
                }
            },
        }
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

/// Closes the connection that has had no request for longest.
fn make_room(open: &Open) {
    let unused =
        (open.values()).filter_map(|(activity, task)| Some((activity.unused_since()?, task)));
    let oldest = unused.min_by_key(|(since, _)| *since);
    oldest
        .filter(|(since, _)| since.elapsed() > LEAST_STAY)
        .inspect(|(_, task)| task.abort());
}

async fn attend(
    mut stream: TcpStream,
    routes: Router,
    server: Arc<Server>,
    activity: Arc<Activity>,
    stop: Stop,
) {
    let _ = stream.set_nodelay(true);
    let (routes, was_refused) = (TowerToHyperService::new(routes), AtomicBool::new(false));
    let service = service_fn(|request| {
        activity.enter(Phase::Busy);
        let (response, activity, was_refused) =
            (routes.call(request), activity.clone(), &was_refused);
        async move {
            let response = response.await?;
            was_refused.store(!response.status().is_success(), Ordering::Relaxed);
            Ok::<_, Infallible>(response.map(|body| WatchedBody(body, activity)))
        }
    });
    let ended = {
        let watched = TokioIo::new(WatchedStream(&mut stream, &activity));
        let mut connection = pin!(
            http1::Builder::new()
                .max_buf_size(MAX_BUFFER_BYTES)
                .serve_connection(watched, service)
        );
        let mut stopped = None::<Instant>;
        loop {
            tokio::select! {
                ended = &mut connection => break ended,
                () = stop.clone().asked(), if stopped.is_none() => {
                    stopped = Some(Instant::now());
                    connection.as_mut().graceful_shutdown();
                }
                () = sleep(TICK) => if activity.is_overdue(stopped.map(|it| it.elapsed())) {
                    return;
                },
            }
        }
    };
    // hyper has answered such a request itself.
    let unread = ended.err().filter(hyper::Error::is_parse);
    if let Some(error) = &unread {
        let status = match error.is_parse_too_large() {
            true => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            false => StatusCode::BAD_REQUEST,
        };
        Record::write_unread(status);
        server.metrics.count_response(status);
    }
    if was_refused.load(Ordering::Relaxed) || unread.is_some() {
        tokio::select! {
            _ = timeout(LINGER, discard_the_rest(&mut stream, &activity)) => {}
            () = stop.asked() => {}
        }
    }
}

/// Closing a socket with unread input resets it, and a client that is still sending would never
/// see its status.
async fn discard_the_rest(stream: &mut TcpStream, activity: &Activity) {
    let _ = stream.shutdown().await;
    let mut bytes = vec![0; 64 << 10];
    while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, stream.read(&mut bytes)).await {
        activity.enter(Phase::Idle);
    }
}
