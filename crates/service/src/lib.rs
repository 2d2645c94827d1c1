//! Many sandboxed runs behind an API.
//!
//! Each front end, `http` or `mcp`, turns a request into a `task`. The `engine` runs tasks in this
//! process, and the `queue` hands them to workers, each of which has an engine. Beside each engine are the
//! `sandboxes` that last between requests.

mod budget;
mod compare;
mod engine;
mod http;
mod json;
mod logging;
mod mcp;
mod queue;
mod request;
mod sandboxes;
mod slots;
mod stop;
mod task;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::SignalKind;

pub use engine::{Languages, Settings};
pub use http::{HttpSettings, TokenSource, Work};
pub use queue::QueueSettings;
pub use sandboxes::{FILE_HELPER, SandboxSettings, help_with_files};

use engine::Engine;
use sandboxes::{Holder, Registry};
use stop::Stop;

/// Told what an operator should know. The text is not yet safe for a terminal.
pub type Log = fn(&str);

/// What a server and a worker have in common.
#[derive(Clone, Copy)]
pub struct Daemon {
    pub log: Log,
    /// Told each line of JSON about a request.
    pub record: fn(&str),
    /// How long accepted jobs have to finish, once it is told to stop.
    pub drain_timeout: Duration,
}

/// Serves HTTP until told to stop.
pub fn serve(settings: HttpSettings, work: Work, daemon: Daemon) -> Result<(), String> {
    let (listener, log) = (settings.listen()?, daemon.log);
    let _logging = logging::start(daemon.record)?;
    // Once, since it may come through a pipe.
    let tokens = settings.tokens.load()?;
    let has_shares = matches!(settings.tokens, TokenSource::Table(_));
    let watch =
        |settings: &HttpSettings| Stop::watch(settings.ends_with_stdin, daemon.drain_timeout);
    let holder = if settings.ends_with_stdin {
        Holder::Private
    } else {
        Holder::Server
    };
    match work {
        Work::Here(engine, sandboxes) => with_engine(
            *engine,
            sandboxes,
            (holder, Some(&tokens.keys())),
            log,
            async |registry| {
                let stop = watch(&settings)?;
                http::serve(
                    listener,
                    settings,
                    tokens,
                    http::Runner::Here(registry),
                    stop,
                    log,
                )
                .await
            },
        ),
        Work::Queued(queue) => block_on(async {
            let stop = watch(&settings)?;
            let (front, upkeep) = queue::Front::start(queue, has_shares, log).await?;
            let runner = http::Runner::Queued(front.clone());
            let served = tokio::select! {
                served = http::serve(listener, settings, tokens, runner, stop, log) => served,
                error = upkeep => Err(error),
            };
            front.leave().await;
            served
        }),
    }
}

/// Takes jobs from a queue until told to stop.
pub fn work(
    settings: Settings,
    sandboxes: SandboxSettings,
    queue: &QueueSettings,
    daemon: Daemon,
) -> Result<(), String> {
    let _logging = logging::start(daemon.record)?;
    with_engine(
        settings,
        sandboxes,
        (Holder::Worker, None),
        daemon.log,
        async |registry| {
            // It has nothing to read again, but a reload that is meant for a server must not end it.
            stop::take(SignalKind::hangup()).map(drop)?;
            let stop = Stop::watch(false, daemon.drain_timeout)?;
            let routes = http::routes_of_a_worker(registry.clone(), stop.clone());
            queue::work(registry, routes, queue, stop, daemon.log).await
        },
    )
}

/// Speaks MCP on the standard streams until the client leaves.
pub fn mcp(settings: Settings, log: Log) -> Result<(), String> {
    let sandboxes = SandboxSettings {
        most: 1,
        idle_timeout: None,
        images: Default::default(),
    };
    with_engine(
        settings,
        sandboxes,
        (Holder::Private, None),
        log,
        async |registry| mcp::serve(registry, Stop::watch(false, Duration::ZERO)?).await,
    )
}

fn with_engine(
    settings: Settings,
    sandboxes: SandboxSettings,
    holder: (Holder, Option<&BTreeSet<String>>),
    log: Log,
    front_end: impl AsyncFnOnce(Arc<Registry>) -> Result<(), String>,
) -> Result<(), String> {
    let engine = Engine::start(settings, log)?;
    let registry = Registry::start(engine.clone(), sandboxes, holder, log).map_err(|it| it.message);
    let ended = registry.and_then(|registry| {
        let ended = block_on(async {
            tokio::spawn(registry.clone().expire());
            front_end(registry.clone()).await
        });
        registry.finish();
        ended
    });
    engine.finish();
    ended
}

fn block_on(task: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    fumehood_sys::net::resolve_without_plugins();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(4 * engine::MAX_JOBS)
        .build()
        .map_err(|error| format!("cannot start threads: {error}"))?;
    let ended = runtime.block_on(task);
    // This drops any request that is left, and does not wait for a thread on standard input.
    runtime.shutdown_background();
    ended
}

/// Each client and each sandbox holds several descriptors, and the usual soft limit is 1,024.
fn allow_many_descriptors() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(65_536);
    limit.current = limit.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, limit);
}
