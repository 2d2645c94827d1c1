//! Makes, forks and removes stored sandboxes.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use fumehood_jail::{Job, Observers, Sandbox, Setup};
use fumehood_plan::refusal::Refusal;
use fumehood_policy::{Backend, Policy, Receipt, ScanMode};
use fumehood_store::{Agent, Busy, Doing, Error, Layout, Progress, Result, Store, Stored, review};
use fumehood_sys::channel::Fd;
use fumehood_sys::seccomp::{self, Probe};
use fumehood_sys::signal;

use super::connection::Connection;
use super::start::{Need, claim, lock, start, stop};
use crate::image;

const SHORT_RUN: Duration = Duration::from_millis(500);

/// Tries each way to hold the sandbox's files, from the best, until one is not blocked.
pub(super) fn first_that_starts<T>(
    name: Option<&str>,
    policy: &Policy,
    is_under_review: bool,
    agent: Option<Agent>,
    progress: Progress<'_>,
    mut start: impl FnMut(&Busy) -> Result<std::result::Result<T, Refusal>>,
) -> Result<(Busy, T)> {
    if policy.backend == Backend::Docker || policy.image.is_some() || policy.runtime.is_some() {
        let problem = "the docker backend has no lasting sandboxes and no review";
        return Err(Refusal::request(problem)
            .fix("use a native backend, or run fumehood inside the container")
            .into());
    }
    let (store, mut policy) = (Store::open_or_make()?, policy.clone());
    let _held = image::provide(&mut policy, None, None, &mut Vec::new())?;
    image::keep_for(&store, &policy)?;
    let mut busy = store.begin(name, &policy, is_under_review)?;
    busy.stored.record.agent = agent;
    let is_filtered =
        || seccomp::probe(Probe::Unshare) == Some(rustix::io::Errno::PERM.raw_os_error());
    let allows = |backend| match policy.backend {
        Backend::Auto => backend == Backend::Landlock || !is_filtered(),
        chosen => chosen == backend,
    };
    let ways = [
        (Backend::Namespaces, Layout::Overlays),
        (Backend::Namespaces, Layout::Plain),
        (Backend::Landlock, Layout::Plain),
    ];
    let fix = "keep XDG_STATE_HOME on ext4, XFS or Btrfs, and review no project that has a mount inside it";
    let mut failure = match is_filtered() {
        true => fumehood_plan::image::needs_namespaces().into(),
        false => Error::refused(
            "an image needs overlayfs, which cannot be used for this sandbox",
            fix,
        ),
    };
    let suits = |(backend, layout): &(Backend, Layout)| {
        allows(*backend) && (policy.rootfs.is_none() || *layout == Layout::Overlays)
    };
    for (backend, layout) in ways.into_iter().filter(suits) {
        if layout == Layout::Overlays && !busy.may_have_overlays() {
            continue;
        }
        let (error, is_blocked) = match busy
            .lay_out(backend, layout, progress)
            .and_then(|()| start(&busy))
        {
            Ok(Ok(started)) => return Ok((busy, started)),
            Ok(Err(refusal)) => (refusal.clone().into(), refusal.is_blocked),
            Err(error) => (error, false),
        };
        failure = error;
        if !is_blocked {
            break;
        }
    }
    busy.remove().and(Err(failure))
}

/// What is not as it would be with overlays.
fn differences(stored: &Stored) -> Option<String> {
    let copy = stored.plain_copy()?;
    let plain = "the private copy is a plain one, without the hidden files or your later edits";
    Some(match stored.record.backend {
        Backend::Landlock => format!(
            "{plain}; under landlock it is at {}, not at the project's path",
            copy.display()
        ),
        _ => format!("overlayfs cannot be used here, so {plain}"),
    })
}

/// Returns once it is running.
pub fn create(
    name: &str,
    policy: &Policy,
    is_under_review: bool,
    agent: Option<Agent>,
    progress: Progress<'_>,
    warnings: &mut Vec<String>,
) -> Result<Stored> {
    let (busy, ()) = first_that_starts(
        Some(name),
        policy,
        is_under_review,
        agent,
        progress,
        |busy| start(busy, Need::Commands, &mut Vec::new()),
    )?;
    warnings.extend(differences(&busy.stored));
    review::keep_dirty_files(&busy.stored);
    match busy.save(true) {
        Ok(()) => Ok(busy.stored),
        Err(error) => stop(&busy).and_then(|()| busy.remove()).and(Err(error)),
    }
}

/// The fork starts at its first command.
pub fn fork(
    from: &Stored,
    name: &str,
    progress: Progress<'_>,
    warnings: &mut Vec<String>,
) -> Result<Stored> {
    let mut busy = lock(from, warnings)?;
    let frozen = Connection::open(from)?
        .map(Connection::freeze)
        .transpose()
        .doing("freeze the sandbox")?;
    let stopped = frozen.is_none().then(|| claim(&busy)).transpose()?;
    if from.record.backend == Backend::Landlock {
        warnings.push("under landlock a fork has other paths, so a virtual environment in it still leads to the first sandbox's".into());
    }
    review::keep_shown_edits(from);
    Ok(busy.fork(name, stopped.is_some(), progress)?.stored)
}

pub fn remove(stored: &Stored, force: bool, warnings: &mut Vec<String>) -> Result<()> {
    // Without its project, an apply cannot be taken back.
    let is_gone = force && stored.record.check_grants().is_err();
    let mut busy = stored.lock_to_remove()?;
    if !(is_gone || (force && busy.stored.is_freezing())) {
        drop(busy);
        busy = lock(stored, warnings)?;
    }
    let name = &stored.name;
    let check = || match (!force && stored.record.copied.is_some())
        .then(|| review::pending(&busy.stored))
    {
        None | Some(Ok(0)) => Ok(()),
        Some(Ok(count)) => {
            let problem = format!(
                "{name} has {count} change{} that the project does not",
                if count == 1 { "" } else { "s" }
            );
            let fix = format!("see `fumehood diff {name}`, and apply or discard with --force");
            Err(Error::refused(problem, fix))
        }
        Some(Err(error)) => Err(Error::Refused(format!(
            "{name} may have changes, which --force would discard: {error}"
        ))),
    };
    // Once more, for what it wrote until it stopped.
    check()?;
    stop(&busy)?;
    check()?;
    busy.remove()
}

/// For one run. It holds its files until the setup is dropped.
fn unnamed(
    job: &Job,
    is_under_review: bool,
    progress: Progress<'_>,
) -> Result<(Busy, (Sandbox, Setup))> {
    let create = |busy: &Busy| {
        let lock = Fd(claim(busy)?.into());
        let mut setup = Setup {
            stored: Some((busy.storage_for_a_run()?, lock)),
            ..fumehood_jail::setup_for(job)
        };
        setup.policy.backend = busy.stored.record.backend;
        Ok(Sandbox::create_or_refuse(&setup).map(|sandbox| (sandbox, setup)))
    };
    // A scan has been made already, or is refused under review.
    let scan = if is_under_review {
        job.policy.scan
    } else {
        ScanMode::Off
    };
    first_that_starts(
        None,
        &Policy {
            scan,
            ..job.policy.clone()
        },
        is_under_review,
        None,
        progress,
        create,
    )
}

/// For an image, where its own layer cannot be in memory.
pub(crate) fn run_in_the_store(
    job: &Job,
    observers: Observers,
    cancel: Option<BorrowedFd<'_>>,
) -> Receipt {
    let (busy, (sandbox, setup)) = match unnamed(job, false, &mut |_, _| {}) {
        Ok(started) => started,
        Err(error) => return Receipt::refused(job.policy.backend, error),
    };
    let stored = busy.stored.clone();
    drop(busy);
    let mut receipt = fumehood_jail::run_in(sandbox, job, observers, cancel);
    drop(setup);
    receipt.warnings.extend(
        stored
            .lock()
            .and_then(Busy::remove)
            .err()
            .map(|it| it.to_string()),
    );
    receipt
}

/// As [`run_in_this_process`](crate::run_in_this_process), on a private copy of the workspace. Also returns the
/// name of the sandbox that keeps its changes, if it made any. Its image must have been provided.
pub fn run_under_review(
    job: &Job,
    observers: Observers,
    progress: Progress<'_>,
) -> (Receipt, Option<String>) {
    let (busy, (sandbox, setup)) = match unnamed(job, true, progress) {
        Ok(started) => started,
        Err(error) => return (Receipt::refused(job.policy.backend, error), None),
    };
    // Other commands may look at it meanwhile.
    let stored = busy.stored.clone();
    drop(busy);
    let (ended, thread) = keep_dirty_files_soon(stored.clone());
    let mut receipt = fumehood_jail::run_in(sandbox, job, observers, None);
    drop((setup, ended));
    let has_kept = thread.is_ok_and(|it| it.join().unwrap_or(false));
    receipt.warnings.extend(differences(&stored));
    let name = keep_if_changed(&stored, has_kept).unwrap_or_else(|error| {
        receipt.warnings.push(error.to_string());
        Some(stored.name)
    });
    (receipt, name)
}

/// Does nothing if the sender goes first, since a short run may change nothing.
fn keep_dirty_files_soon(stored: Stored) -> (Sender<()>, io::Result<JoinHandle<bool>>) {
    let (ended, end) = mpsc::channel();
    let keep = move || {
        let is_long = end.recv_timeout(SHORT_RUN) == Err(RecvTimeoutError::Timeout);
        is_long.then(|| review::keep_dirty_files(&stored)).is_some()
    };
    (
        ended,
        signal::with_all_blocked(|| std::thread::Builder::new().spawn(keep)),
    )
}

fn keep_if_changed(stored: &Stored, has_dirty_files: bool) -> Result<Option<String>> {
    let busy = stored.lock()?;
    if !review::has_any_change(stored)? {
        return busy.remove().map(|()| None);
    }
    if !has_dirty_files {
        review::keep_dirty_files(stored);
    }
    review::keep_shown_edits(stored);
    busy.save(true).map(|()| Some(stored.name.clone()))
}
