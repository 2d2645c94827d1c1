//! Many sandboxed runs behind an API.
//!
//! Each front end, `http` or `mcp`, turns a request into a `task`. The `engine` runs tasks in this
//! process, and the `queue` hands them to workers, each of which has an engine.

mod engine;
mod http;
mod mcp;
mod queue;
mod request;
mod stop;
mod task;

use std::sync::Arc;

pub use engine::{Languages, Settings};
pub use http::{HttpSettings, Work};
pub use queue::QueueSettings;

use engine::Engine;
use stop::Stop;

/// Told what an operator should know. The text is not yet safe for a terminal.
pub type Log = fn(&str);

/// Serves HTTP until told to stop.
pub fn serve(settings: HttpSettings, work: Work, log: Log) -> Result<(), String> {
    let listener = settings.listen()?;
    match work {
        Work::Here(engine) => with_engine(*engine, log, async |engine| {
            let stop = Stop::watch(settings.ends_with_stdin)?;
            http::serve(listener, settings, http::Runner::Here(engine), stop, log).await
        }),
        Work::Queued(queue) => block_on(async {
            let stop = Stop::watch(settings.ends_with_stdin)?;
            let front = queue::Front::connect(&queue, log).await?;
            http::serve(listener, settings, http::Runner::Queued(front), stop, log).await
        }),
    }
}

/// Takes jobs from a queue until told to stop.
pub fn work(settings: Settings, queue: &QueueSettings, log: Log) -> Result<(), String> {
    with_engine(settings, log, async |engine| {
        queue::work(engine, queue, Stop::watch(false)?, log).await
    })
}

/// Speaks MCP on the standard streams until the client leaves.
pub fn mcp(settings: Settings, log: Log) -> Result<(), String> {
    with_engine(settings, log, async |engine| {
        mcp::serve(engine, Stop::watch(false)?).await
    })
}

fn with_engine(
    settings: Settings,
    log: Log,
    front_end: impl AsyncFnOnce(Arc<Engine>) -> Result<(), String>,
) -> Result<(), String> {
    let engine = Engine::start(settings, log)?;
    let ended = block_on(front_end(engine.clone()));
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
