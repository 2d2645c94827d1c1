//! `fumehood serve`, `worker` and `mcp`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use fumehood_plan::paths::trace;
use fumehood_policy::{Limit, LimitChanges, Policy, Time};
use fumehood_service::{
    Daemon, HttpSettings, Languages, QueueSettings, SandboxSettings, Settings, TokenSource, Work,
};

use crate::options::PolicyOptions;
use crate::print;

const COULD_NOT_SERVE: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    fumehood serve --policy strict --preload numpy,pandas\n  \
    FUMEHOOD_TOKEN=secret fumehood serve --listen 0.0.0.0:8642\n  \
    curl localhost:8642/v1/run -d '{\"language\": \"python\", \"code\": \"print(1)\"}'")]
pub struct ServeArgs {
    /// An address and port, or a port of loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8642", value_parser = address)]
    listen: SocketAddr,
    /// Require the bearer token in this file, in place of FUMEHOOD_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Several tokens, each with a ceiling and a share, from a TOML file that SIGHUP reloads
    #[arg(long, value_name = "FILE", conflicts_with = "token_file")]
    tokens: Option<PathBuf>,
    /// Let anyone who can reach the address run code
    #[arg(long, conflicts_with_all = ["token_file", "tokens"])]
    no_token: bool,
    /// A host name by which clients know this server
    #[arg(long, value_name = "NAME")]
    server_name: Vec<String>,
    /// Requests that may be waiting or running
    #[arg(long, value_name = "N", default_value = "1024")]
    backlog: NonZeroUsize,
    /// For the Python package, whose server must not outlive it
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
    #[command(flatten)]
    queue: QueueOptions,
    #[command(flatten)]
    sandboxes: SandboxOptions,
    #[command(flatten)]
    engine: EngineOptions,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fumehood worker --queue nats://queue.internal:4222 --policy strict"
)]
pub struct WorkerArgs {
    #[command(flatten)]
    daemon: DaemonOptions,
    #[command(flatten)]
    queue: QueueOptions,
    #[command(flatten)]
    sandboxes: SandboxOptions,
    #[command(flatten)]
    engine: EngineOptions,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood mcp --read ~/data --preload pandas,matplotlib.pyplot")]
pub struct McpArgs {
    #[command(flatten)]
    engine: EngineOptions,
}

#[derive(clap::Args)]
struct DaemonOptions {
    /// How long accepted jobs have to finish after SIGTERM
    #[arg(long, value_name = "DUR", default_value = "10m")]
    drain_timeout: Time,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The queue")]
struct QueueOptions {
    /// NATS, with JetStream. Put a URL that holds a password in the variable
    #[arg(
        long,
        value_name = "URL",
        env = "FUMEHOOD_QUEUE",
        hide_env_values = true
    )]
    queue: Option<String>,
    /// A NATS credentials file
    #[arg(long, value_name = "FILE", requires = "queue")]
    queue_creds: Option<PathBuf>,
    /// Require TLS, and trust this authority
    #[arg(long, value_name = "FILE", requires = "queue")]
    queue_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["queue", "queue_key"])]
    queue_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "queue_cert")]
    queue_key: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Sandboxes that last")]
struct SandboxOptions {
    /// How many there may be [default: 100]
    #[arg(long, value_name = "N")]
    max_sandboxes: Option<usize>,
    /// The longest that one is kept with no request, or none [default: 1h]
    #[arg(long, value_name = "DUR")]
    idle_timeout: Option<Limit<Time>>,
    /// An image that clients may ask for, by NAME or else by REF
    #[arg(long, value_name = "[NAME=]REF")]
    sandbox_image: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Jobs, whose ceiling is the policy")]
struct EngineOptions {
    /// Jobs that run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<usize>,
    /// Add or replace languages, from a TOML file
    #[arg(long, value_name = "FILE")]
    languages: Option<PathBuf>,
    /// Change the compilers' own ceiling, as in memory=2g
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',')]
    compile_limit: Vec<String>,
    /// Python modules to import once, ahead of every job
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    preload: Vec<String>,
    /// Start a new Python for each job, in place of forking a template
    #[arg(long, conflicts_with = "preload")]
    cold: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    fumehood_sys::net::resolve_without_plugins();
    let found = text
        .to_socket_addrs()
        .ok()
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write a port, or an address and a port, as in 0.0.0.0:8642".into())
}

impl QueueOptions {
    fn credentials(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.queue_creds.iter().chain(&self.queue_key).cloned())
    }

    fn into_settings(self) -> Option<QueueSettings> {
        Some(QueueSettings {
            url: self.queue.filter(|url| !url.is_empty())?,
            credentials: self.queue_creds,
            authority: self.queue_ca,
            certificate_and_key: self.queue_cert.zip(self.queue_key),
        })
    }
}

impl EngineOptions {
    fn into_settings(self) -> Result<Settings, String> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut policy = self.policy.into_policy()?;
        let has_template = policy.rootfs.is_none() && !policy.process.is_root();
        if !has_template && !self.preload.is_empty() {
            return Err("--preload needs a template, which has no image and is not root".into());
        }
        // For as long as this process lives.
        std::mem::forget(crate::image::provide(&mut policy).map_err(|error| error.to_string())?);
        Ok(Settings {
            compile_limits: limit_changes(&self.compile_limit)?,
            policy,
            languages: Languages::load(self.languages.as_deref())?,
            jobs: self.jobs.unwrap_or_else(cores),
            is_warm: has_template && !self.cold,
            preload: self.preload,
        })
    }

    /// A policy that was given and not applied would be worse than none.
    fn refuse_any(self, sandboxes: &SandboxOptions) -> Result<(), String> {
        let has_own = self.jobs.is_some()
            || self.languages.is_some()
            || !self.preload.is_empty()
            || !self.compile_limit.is_empty()
            || self.cold
            || *sandboxes != SandboxOptions::default();
        if has_own || self.policy.into_policy()? != Policy::clean() {
            return Err("with --queue no job runs here: give the policy and the options for jobs to each worker".into());
        }
        Ok(())
    }
}

impl SandboxOptions {
    fn into_settings(self, policy: &Policy) -> Result<SandboxSettings, String> {
        let mut images = BTreeMap::new();
        for written in &self.sandbox_image {
            let named = written
                .split_once('=')
                .filter(|(name, _)| !name.contains('/'));
            let (name, reference) = named.unwrap_or((written, written));
            let rootfs = Some(crate::image::named(reference)?);
            let mut policy = Policy {
                rootfs,
                ..policy.clone()
            };
            // For as long as this process lives.
            std::mem::forget(
                crate::image::provide(&mut policy).map_err(|error| error.to_string())?,
            );
            if policy
                .rootfs
                .and_then(|it| images.insert(name.to_owned(), it))
                .is_some()
            {
                return Err(format!("--sandbox-image names {name} twice"));
            }
        }
        let hour = Time(Duration::from_secs(3600));
        Ok(SandboxSettings {
            most: self.max_sandboxes.unwrap_or(100),
            idle_timeout: self
                .idle_timeout
                .map_or(Some(hour), |it| it.0)
                .map(|it| it.0),
            images,
        })
    }
}

impl DaemonOptions {
    fn into_daemon(self) -> Daemon {
        Daemon {
            log,
            record: |line| print::err(line),
            drain_timeout: self.drain_timeout.0,
        }
    }
}

fn limit_changes(assignments: &[String]) -> Result<LimitChanges, String> {
    let pairs = assignments.iter().map(|text| {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        (name.to_owned(), value.into())
    });
    let failed = |error: &dyn std::fmt::Display| format!("--compile-limit: {error}");
    let changes: LimitChanges = serde_json::from_value(serde_json::Value::Object(pairs.collect()))
        .map_err(|it| failed(&it))?;
    let policy = Policy {
        limits: changes.into(),
        ..Policy::clean()
    };
    policy.check().map(|()| changes).map_err(|it| failed(&it))
}

/// Refuses a file of the service's own credentials that a job could read, or lead elsewhere.
fn keep_from_jobs(files: &[PathBuf], policy: &Policy) -> Result<(), String> {
    let written = || policy.write.iter().chain(&policy.workspace);
    let is_in = |path: &Path, grants: &mut dyn Iterator<Item = &PathBuf>| {
        grants
            .flat_map(|it| it.canonicalize())
            .any(|it| path.starts_with(it))
    };
    let is_in_reach = |file: &&PathBuf| {
        std::path::absolute(file)
            .and_then(|it| trace(&it))
            .is_ok_and(|(real, links)| {
                is_in(&real, &mut written().chain(&policy.read))
                    || links.iter().any(|(link, _)| is_in(link, &mut written()))
            })
    };
    files.iter().find(is_in_reach).map_or(Ok(()), |file| {
        Err(format!(
            "jobs could reach {}, which holds the service's credentials: keep it outside the grants",
            file.display()
        ))
    })
}

pub fn serve(args: ServeArgs) -> ExitCode {
    status(|| {
        let token_files = Vec::from_iter(args.tokens.iter().chain(&args.token_file).cloned());
        let settings = HttpSettings {
            address: args.listen,
            tokens: (args.tokens.map(TokenSource::Table))
                .or(args.token_file.map(TokenSource::File))
                .or_else(|| {
                    std::env::var_os("FUMEHOOD_TOKEN")
                        .map(|it| TokenSource::Given(it.to_string_lossy().into()))
                })
                .unwrap_or(TokenSource::None),
            is_open: args.no_token,
            names: args.server_name,
            backlog: args.backlog.get(),
            ends_with_stdin: args.exit_with_stdin,
        };
        let work = match args.queue.into_settings() {
            Some(queue) => args
                .engine
                .refuse_any(&args.sandboxes)
                .map(|()| Work::Queued(queue))?,
            None => {
                let engine = args.engine.into_settings()?;
                keep_from_jobs(&token_files, &engine.policy)?;
                let sandboxes = args.sandboxes.into_settings(&engine.policy)?;
                Work::Here(engine.into(), sandboxes)
            }
        };
        fumehood_service::serve(settings, work, args.daemon.into_daemon())
    })
}

pub fn work(args: WorkerArgs) -> ExitCode {
    status(|| {
        let credentials = args.queue.credentials();
        let queue = args
            .queue
            .into_settings()
            .ok_or("a worker needs --queue URL, or FUMEHOOD_QUEUE")?;
        let engine = args.engine.into_settings()?;
        keep_from_jobs(&credentials, &engine.policy)?;
        let sandboxes = args.sandboxes.into_settings(&engine.policy)?;
        fumehood_service::work(engine, sandboxes, &queue, args.daemon.into_daemon())
    })
}

pub fn mcp(args: McpArgs) -> ExitCode {
    status(|| fumehood_service::mcp(args.engine.into_settings()?, log))
}

fn log(text: &str) {
    text.lines().for_each(print::error);
}

fn status(serve: impl FnOnce() -> Result<(), String>) -> ExitCode {
    serve()
        .inspect_err(|error| log(error))
        .map_or(COULD_NOT_SERVE.into(), |()| ExitCode::SUCCESS)
}
