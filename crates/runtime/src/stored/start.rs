//! Starts and stops a stored sandbox. A restart is the same as the first start.

use std::fs::{self, File};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use fumehood_jail::Setup;
use fumehood_jail::resident::{self, Notice};
use fumehood_plan::refusal::Refusal;
use fumehood_plan::{Program, Purpose};
use fumehood_policy::Control;
use fumehood_store::{Busy, Doing, Result, Stored, base_urls, review};
use fumehood_sys::channel::{self, Fd};
use fumehood_sys::{folders, signal};
use rustix::process::{PidfdFlags, Signal};

use super::connection::{self, Connection};
use crate::image;
use crate::order::{self, Order};

/// How long a supervisor may take to stop by itself, and an init to end its tree.
const PATIENCE: Duration = Duration::from_secs(10);
const NOTICE: &str = "notice.json";
/// What a sandbox that was stopped for its disk may still add, while it makes room.
const ROOM_TO_CLEAN_UP: u64 = 1 << 20;

/// Also takes back an `apply` that was cut short, and adds that to `warnings`.
pub fn lock(stored: &Stored, warnings: &mut Vec<String>) -> Result<Busy> {
    let busy = stored.lock()?;
    if let Some(undone) = review::recover(&busy)? {
        warnings.push(format!(
            "an apply or undo of {} had been cut short, and that apply has been taken back",
            stored.name
        ));
        let kept = undone.kept.iter().map(|it| it.display());
        warnings.extend(kept.map(|path| format!("{path} was left, since it has been edited")));
        warnings.extend(undone.warnings);
    }
    Ok(busy)
}

/// Waits until the last of its processes has gone.
pub(super) fn claim(busy: &Busy) -> Result<File> {
    let refusal = || {
        Refusal::request(format!("{} is in use by a run", busy.stored.name))
            .fix("wait for that to end")
    };
    Ok(busy.claim(PATIENCE)?.ok_or_else(refusal)?)
}

/// What a server adds to a sandbox that it starts.
pub struct Server<'a> {
    /// The sandbox stops when this pipe's writer has gone.
    pub pipe: BorrowedFd<'a>,
    pub parent_cgroup: Option<&'a Path>,
    /// It is shown even if it belongs to no toolchain.
    pub program: Option<&'a str>,
    /// A path for the working folder, which is then the home too.
    pub home: Option<&'a Path>,
}

#[derive(Clone, Copy)]
pub(super) enum Need<'a> {
    Commands,
    Serving(&'a Server<'a>),
    /// It is stopped again at once, and so needs no secret.
    Packing,
}

/// Returns once every control is confirmed.
pub(super) fn start(
    busy: &Busy,
    need: Need<'_>,
    warnings: &mut Vec<String>,
) -> Result<std::result::Result<(), Refusal>> {
    let (stored, lock) = (&busy.stored, claim(busy)?);
    let (mut policy, mut storage, notice) = (
        stored.policy()?,
        busy.storage()?,
        stored.folder.join(NOTICE),
    );
    let _held = image::provide(&mut policy, stored.record.image.as_deref(), None, warnings)?;
    // The cache may be a new one.
    image::keep_for(&stored.store, &policy)?;
    let mut server = None;
    match need {
        Need::Commands => {}
        Need::Serving(it) => server = Some(it),
        Need::Packing => policy.network.close(),
    }
    if let Some(agent) = &stored.record.agent {
        base_urls::check(&policy, &agent.url_variables, &agent.base_urls)
            .map_err(|[problem, fix]| Refusal::request(problem).fix(fix))?;
    }
    storage.home = server.and_then(|it| it.home).map(Into::into);
    let program = (stored.record.agent.as_ref()).and_then(|it| it.program.file_name());
    let program = program.or(server.and_then(|it| it.program).map(AsRef::as_ref));
    let program = program.map(|name| Program::Command(name.into()));
    let ended = fs::read(&notice)
        .ok()
        .and_then(|it| serde_json::from_slice::<Notice>(&it).ok());
    if let Some(Notice { limit, was_told }) = ended {
        warnings
            .extend((!was_told).then(|| format!("the {limit} limit had stopped {}", stored.name)));
        if limit == Control::Disk {
            let used = storage
                .counted
                .iter()
                .filter_map(|it| folders::bytes_used_in_closed_folders_too(it))
                .fold(ROOM_TO_CLEAN_UP, u64::saturating_add);
            let most = fumehood_plan::Ceilings::of(&policy).disk.unwrap_or(0);
            storage.allowance = storage.allowance.max(used.saturating_sub(most));
        }
    }
    let launch = || {
        let (started, its_end) = channel::pair()?;
        let reside = resident::Order {
            setup: Setup {
                stored: Some((storage, Fd(lock.into()))),
                parent_cgroup: server.and_then(|it| it.parent_cgroup).map(Into::into),
                ..Setup::new(policy, program, Purpose::Lasting)
            },
            socket: Fd(connection::bind(stored)?),
            notice: Fd(File::create(&notice)?.into()),
            started: its_end,
            server: server.map(|it| Fd::copy_of(it.pipe)).transpose()?,
        };
        let directory = Some(&*stored.record.directory)
            .filter(|it| it.is_dir() && server.is_none())
            .unwrap_or("/".as_ref());
        let mut supervisor = order::command(Order::Reside(reside.into()))?
            .current_dir(directory)
            .env("PATH", &stored.record.search_path)
            .env_remove("PWD")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let answer = started.receive()?;
        // A program that goes on must be left no zombie.
        signal::with_all_blocked(|| std::thread::Builder::new().spawn(move || supervisor.wait()))?;
        answer.ok_or(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))
    };
    launch().doing("start the sandbox's supervisor")
}

/// The same, with the sandbox locked already. Also says whether it had to be started.
pub(super) fn connect_to(
    busy: &Busy,
    need: Need<'_>,
    warnings: &mut Vec<String>,
) -> Result<(Connection, bool)> {
    if let Some(connection) = Connection::open(&busy.stored)? {
        return Ok((connection, false));
    }
    start(busy, need, warnings)??;
    let ended = || {
        Refusal::request(format!(
            "{} ended as soon as it had started",
            busy.stored.name
        ))
    };
    Ok((Connection::open(&busy.stored)?.ok_or_else(ended)?, true))
}

/// Starts the sandbox if it is stopped.
pub fn connect(stored: &Stored, warnings: &mut Vec<String>) -> Result<Connection> {
    match (!review::needs_recovery(stored))
        .then(|| Connection::open(stored))
        .transpose()?
        .flatten()
    {
        Some(connection) => Ok(connection),
        None => Ok(connect_to(&lock(stored, warnings)?, Need::Commands, warnings)?.0),
    }
}

/// Returns once none of its processes is left.
pub fn stop(busy: &Busy) -> Result<()> {
    if let Some(connection) = Connection::open(&busy.stored)? {
        let supervisor = connection
            .supervisor()
            .ok()
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        connection.stop();
        if busy.claim(PATIENCE)?.is_none() {
            // Init ends its tree when the supervisor goes.
            let _ = supervisor.map(|it| rustix::process::pidfd_send_signal(it, Signal::KILL));
        }
    }
    claim(busy).map(drop)
}
