//! `diff`, `apply` and `undo`, with the sandbox started or frozen as each needs.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use fumehood_jail::exec::Exec;
use fumehood_jail::streams::{Source, Streams};
use fumehood_plan::refusal::Refusal;
use fumehood_store::review::{self, Applied, Diff, Undone};
use fumehood_store::{Busy, Doing, Error, Result, Stored};
use fumehood_sys::channel::Fd;
use rustix::fs::MemfdFlags;

use super::connection::Connection;
use super::start::{Need, claim, connect_to, lock, stop};
use crate::handle::Running;

const PACKING_PATIENCE: Duration = Duration::from_secs(600);
const MAX_PACK_BYTES: u64 = 2 << 30;

/// A failure is only a warning, since the files can be reviewed without the commits. One that another
/// try could avoid is returned instead.
fn fetch_commits(busy: &Busy, warnings: &mut Vec<String>) -> Result<()> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, StorageFull, UnexpectedEof};
    let mut of_start = Vec::new();
    let mut export = |words: &[&str], input: File, output: File| {
        let (connection, was_stopped) = connect_to(busy, Need::Packing, &mut of_start)?;
        let run = || {
            let mut errors = File::from(rustix::fs::memfd_create("errors", MemfdFlags::CLOEXEC)?);
            let exec = Exec {
                words: words.iter().map(Into::into).collect(),
                timeout: Some(PACKING_PATIENCE),
                own_output_limit: Some(MAX_PACK_BYTES),
                ..Exec::default()
            };
            let (input, output) = (Source::Shared(Fd(input.into())), Fd(output.into()));
            connection.spawn(
                exec,
                Streams {
                    input,
                    output,
                    error: Fd::copy_of(&errors)?,
                    screen: None,
                },
            )?;
            let (outcome, mut said) = (connection.wait()?.outcome, Vec::new());
            errors
                .rewind()
                .and_then(|()| errors.take(500).read_to_end(&mut said))?;
            let said = String::from_utf8_lossy(&said);
            let failure = || {
                io::Error::other(format!(
                    "its git ended with {}: {}",
                    outcome.exit_code(),
                    said.trim()
                ))
            };
            outcome.success().then_some(()).ok_or_else(failure)
        };
        let ran = run().doing("pack the sandbox's commits");
        was_stopped.then(|| stop(busy)).transpose().and(ran)
    };
    let passing = [BrokenPipe, ConnectionReset, StorageFull, UnexpectedEof];
    let fetched = match review::fetch(busy, &mut export) {
        Err(Error::Io(error)) if passing.contains(&error.kind()) => Err(error.into()),
        other => {
            warnings.extend(other.err().map(|it| it.to_string()));
            Ok(())
        }
    };
    warnings.append(&mut of_start);
    fetched
}

/// Takes each from the current folder if that is in the project, and otherwise from the project's top.
fn within_project(stored: &Stored, named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let project = stored.record.project.as_deref().unwrap_or(Path::new("/"));
    let current = std::env::current_dir()
        .ok()
        .filter(|it| it.starts_with(project));
    let within = |path: &PathBuf| {
        let mut plain = PathBuf::new();
        for part in current
            .as_deref()
            .unwrap_or(project)
            .join(path)
            .components()
        {
            match part {
                Component::ParentDir => drop(plain.pop()),
                part => plain.push(part),
            }
        }
        let outside = || {
            Refusal::request(format!(
                "{} is not in the project {}",
                path.display(),
                project.display()
            ))
        };
        Ok(plain
            .strip_prefix(project)
            .map_err(|_| outside())?
            .to_owned())
    };
    let paths: Vec<PathBuf> = named.iter().map(within).collect::<Result<_>>()?;
    // The whole project is the same as no path.
    Ok(if paths.contains(&PathBuf::new()) {
        Vec::new()
    } else {
        paths
    })
}

/// How many changes would be lost with it. `None` if it is not under review.
pub fn pending(stored: &Stored, warnings: &mut Vec<String>) -> Result<Option<usize>> {
    (review::needs_recovery(stored) || stored.is_freezing())
        .then(|| lock(stored, warnings))
        .transpose()?;
    stored
        .record
        .copied
        .map(|_| review::pending(stored))
        .transpose()
}

pub fn diff(stored: &Stored, named: &[PathBuf]) -> Result<Diff> {
    let mut warnings = Vec::new();
    let (busy, named) = (lock(stored, &mut warnings)?, within_project(stored, named)?);
    review::keep_shown_edits(stored);
    let fetched = fetch_commits(&busy, &mut warnings);
    warnings.extend(fetched.err().map(|it| it.to_string()));
    let mut diff = review::diff(&busy, &named)?;
    diff.warnings.append(&mut warnings);
    Ok(diff)
}

/// Returns `None`, having changed nothing, if `is_agreed` says no to the plan.
pub fn apply(
    stored: &Stored,
    named: &[PathBuf],
    force: bool,
    is_agreed: impl FnOnce(&Applied) -> bool,
) -> Result<Option<Applied>> {
    let mut warnings = Vec::new();
    let (busy, named) = (lock(stored, &mut warnings)?, within_project(stored, named)?);
    fetch_commits(&busy, &mut warnings)?;
    let frozen = Connection::open(stored)?
        .map(Connection::freeze)
        .transpose()
        .doing("freeze the sandbox")?;
    let stopped = frozen.is_none().then(|| claim(&busy)).transpose()?;
    review::keep_shown_edits(stored);
    let mut prepared = review::prepare(&busy, &named, force)?;
    drop((frozen, stopped));
    prepared.plan.warnings.append(&mut warnings);
    is_agreed(&prepared.plan)
        .then(|| prepared.execute())
        .transpose()
}

pub fn undo(stored: &Stored) -> Result<Undone> {
    let mut warnings = Vec::new();
    let mut undone = review::undo(&lock(stored, &mut warnings)?)?;
    undone.warnings.append(&mut warnings);
    Ok(undone)
}
