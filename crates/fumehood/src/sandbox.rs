//! A sandbox that lasts.

use std::io;

use fumehood_jail::Setup;
use fumehood_plan::Purpose;
use fumehood_policy::{Backend, Outcome, Receipt};
use fumehood_runtime::handle;

use crate::exec::Exec;
use crate::output::{COLLECTED_OUTPUT, Output};
use crate::policy::Policy;
use crate::process::Process;
use crate::stdio::Stdio;

/// Confirmed walls in which any number of commands run, at once too. They share its files, its
/// loopback and its limits. Dropping it, or the caller's death, ends everything inside.
///
/// ```
/// use fumehood::{Exec, Policy, Sandbox};
///
/// let sandbox = Sandbox::create(&Policy::clean())?;
/// sandbox.status(Exec::new("sh").args(["-c", "echo kept > note"]))?;
/// assert_eq!(sandbox.output(Exec::new("cat").arg("note"))?.stdout, b"kept\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// An `Err` from running a command means that the supervisor could not be heard. Everything else, a
/// refusal or a missing program included, is an outcome in the [`Receipt`].
#[derive(Debug)]
pub struct Sandbox {
    handle: handle::Sandbox,
    policy: fumehood_policy::Policy,
}

/// Why there is no sandbox.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CreateError {
    /// A control could not be confirmed, or the policy cannot be met. The text says how to mend that.
    #[error("refused to create a sandbox: {0}")]
    Refused(String),
    /// The supervisor could not be started or heard.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<CreateError> for io::Error {
    fn from(error: CreateError) -> Self {
        match error {
            CreateError::Io(error) => error,
            refused => Self::other(refused),
        }
    }
}

impl Sandbox {
    /// Returns once every control is confirmed.
    pub fn create(policy: &Policy) -> Result<Self, CreateError> {
        // Its values are checked as they are read, which the supervisor is about to do.
        let policy: fumehood_policy::Policy = (serde_json::to_value(&policy.0)
            .and_then(serde_json::from_value))
        .map_err(|error| CreateError::Refused(format!("the policy is not valid: {error}")))?;
        if policy.backend == Backend::Docker || policy.image.is_some() || policy.runtime.is_some() {
            let reason = "the docker backend runs one command in each container\n  fix: use Command, or a native backend";
            return Err(CreateError::Refused(reason.into()));
        }
        let handle = handle::Sandbox::start(Setup::new(policy.clone(), None, Purpose::Lasting))?;
        match handle
            .await_confirmation()?
            .map_err(|refusal| refusal.outcome)
        {
            Ok(_) => Ok(Self { handle, policy }),
            Err(Outcome::Refused { reason }) => Err(CreateError::Refused(reason)),
            Err(other) => Err(CreateError::Refused(format!("{other:?}"))),
        }
    }

    /// Starts a command. Streams that were not set are inherited.
    pub fn spawn(&self, exec: &Exec) -> io::Result<Process> {
        self.start(exec, [Stdio::Inherit; 3], None)
    }

    /// Runs a command to its end. Streams that were not set are inherited.
    pub fn status(&self, exec: &Exec) -> io::Result<Receipt> {
        self.spawn(exec)?.wait()
    }

    /// Runs a command to its end with no input, and collects its output: at most 64 MiB, unless the
    /// policy has an output limit of its own.
    pub fn output(&self, exec: &Exec) -> io::Result<Output> {
        self.start(exec, Stdio::COLLECTED, Some(COLLECTED_OUTPUT.bytes(0)))?
            .wait_with_output()
    }

    fn start(
        &self,
        exec: &Exec,
        usual: [Stdio; 3],
        output_limit: Option<u64>,
    ) -> io::Result<Process> {
        Process::start(&self.policy, exec, usual, output_limit, |order, streams| {
            Ok(Box::new(self.handle.spawn(order, streams)?))
        })
    }
}
