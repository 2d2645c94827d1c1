//! A sandbox that outlasts its caller.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fumehood_policy::Receipt;
use fumehood_runtime::stored::{self, Applied, Diff, Error, Store, Stored, Undone};

use crate::exec::Exec;
use crate::output::{COLLECTED_OUTPUT, Output};
use crate::policy::Policy;
use crate::process::Process;
use crate::stdio::Stdio;

type Result<T> = std::result::Result<T, Error>;

/// A sandbox with a name, as `fumehood create` makes. Its files and background processes stay when this
/// value is dropped, and any command starts it again if it has stopped.
///
/// ```no_run
/// use fumehood::{Exec, Policy, StoredSandbox};
///
/// let sandbox = StoredSandbox::create_for_review("fix", &Policy::agent().workspace("."))?;
/// sandbox.status(Exec::new("make").arg("format"))?;
/// if sandbox.diff(&[])?.changes.iter().all(|change| change.runs_on_host.is_none()) {
///     sandbox.apply(&[])?;
/// }
/// sandbox.discard()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct StoredSandbox(Stored);

fn owned(paths: &[&Path]) -> Vec<PathBuf> {
    paths.iter().map(PathBuf::from).collect()
}

impl StoredSandbox {
    /// Returns once every control is confirmed. A workspace is changed in place.
    pub fn create(name: &str, policy: &Policy) -> Result<Self> {
        stored::create(
            name,
            &policy.0,
            false,
            None,
            &mut |_, _| {},
            &mut Vec::new(),
        )
        .map(Self)
    }

    /// The same, but the policy's workspace is a private copy until [`apply`](Self::apply).
    pub fn create_for_review(name: &str, policy: &Policy) -> Result<Self> {
        stored::create(name, &policy.0, true, None, &mut |_, _| {}, &mut Vec::new()).map(Self)
    }

    /// One that exists.
    pub fn open(name: &str) -> Result<Self> {
        Stored::open(name).map(Self)
    }

    /// The names of all of this user's.
    pub fn names() -> Result<Vec<String>> {
        let names = Store::open()?.map(|store| store.names()).transpose()?;
        Ok(names.into_iter().flatten().collect())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// When it was made.
    pub fn created(&self) -> SystemTime {
        self.0.record.created
    }

    /// Its workspace's real path.
    pub fn project(&self) -> Option<&Path> {
        self.0.record.project.as_deref()
    }

    /// Whether it has a supervisor now.
    pub fn is_running(&self) -> bool {
        self.0.is_running()
    }

    /// What its files take, with those that it shares with forks.
    pub fn bytes_used(&self) -> u64 {
        self.0.bytes_used()
    }

    /// Lets it reach one more host, written as for [`Policy::allow_host`], at once if it is running.
    pub fn allow(&self, host: &str) -> Result<()> {
        stored::allow(&self.0, &[host])
    }

    /// Starts a command. Streams that were not set are inherited.
    pub fn spawn(&self, exec: &Exec) -> Result<Process> {
        self.start(exec, [Stdio::Inherit; 3], None)
    }

    /// Runs a command to its end. Streams that were not set are inherited.
    pub fn status(&self, exec: &Exec) -> Result<Receipt> {
        Ok(self.spawn(exec)?.wait()?)
    }

    /// As [`Sandbox::output`](crate::Sandbox::output).
    pub fn output(&self, exec: &Exec) -> Result<Output> {
        let most = Some(COLLECTED_OUTPUT.bytes(0));
        Ok((self.start(exec, Stdio::COLLECTED, most)?).wait_with_output()?)
    }

    /// Starts a command that outlives the caller, and returns the file that its output goes to. Its
    /// receipt will be beside that, ending in `.json`.
    pub fn detach(&self, exec: &Exec) -> Result<PathBuf> {
        stored::connect(&self.0, &mut Vec::new())?.detach(&self.0, exec.order(&self.0.policy()?))
    }

    fn start(&self, exec: &Exec, usual: [Stdio; 3], output_limit: Option<u64>) -> Result<Process> {
        let (policy, connection) = (self.0.policy()?, stored::connect(&self.0, &mut Vec::new())?);
        let send = |order, streams| -> io::Result<Box<dyn fumehood_runtime::handle::Running>> {
            connection.spawn(order, streams)?;
            Ok(Box::new(connection))
        };
        Ok(Process::start(&policy, exec, usual, output_limit, send)?)
    }

    /// Ends its processes, and keeps its files.
    pub fn stop(&self) -> Result<()> {
        stored::stop(&self.0.lock()?)
    }

    /// Makes another with the same files and policy. The two then go their own ways.
    pub fn fork(&self, name: &str) -> Result<Self> {
        stored::fork(&self.0, name, &mut |_, _| {}, &mut Vec::new()).map(Self)
    }

    /// The changes at `paths`, or with none, all but what the project ignores. A relative path starts at the
    /// current folder if that is in the project, and otherwise at the project's top.
    pub fn diff(&self, paths: &[&Path]) -> Result<Diff> {
        stored::diff(&self.0, &owned(paths))
    }

    /// Brings those changes to the project, but for what is withheld. On a conflict it changes nothing.
    pub fn apply(&self, paths: &[&Path]) -> Result<Applied> {
        Ok(stored::apply(&self.0, &owned(paths), false, |_| true)?.unwrap_or_default())
    }

    /// The same, but the sandbox's version wins a conflict.
    pub fn apply_by_force(&self, paths: &[&Path]) -> Result<Applied> {
        Ok(stored::apply(&self.0, &owned(paths), true, |_| true)?.unwrap_or_default())
    }

    /// Restores what the last apply replaced, but for what has been edited since.
    pub fn undo(&self) -> Result<Undone> {
        stored::undo(&self.0)
    }

    /// Removes it, unless it has changes that were not applied.
    pub fn remove(&self) -> Result<()> {
        stored::remove(&self.0, false, &mut Vec::new())
    }

    /// Removes it, with any such changes.
    pub fn discard(&self) -> Result<()> {
        stored::remove(&self.0, true, &mut Vec::new())
    }
}
