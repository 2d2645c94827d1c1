//! Resolves a policy against this host into plain data. Nothing is changed here.

mod environment;
mod program;
mod system;
mod toolchains;
pub mod view;

use std::ffi::{CString, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fumehood_policy::{Policy, Size};
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;
use crate::seccomp::Profile;
use crate::supervisor::transcript::Transcript;
use environment::HostEnvironment;
pub use program::{Invocation, find_executable};
pub use system::account_files;
use view::View;

/// The scratch, one file system. /tmp and /dev/shm are folders of it too.
pub const SCRATCH: &str = "/sandbox";
pub const HOME: &str = "/sandbox/home";
pub const WORK: &str = "/sandbox/work";
pub const HOSTNAME: &str = "fumehood";
pub const USER: &str = "sandbox";

/// What to run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Program {
    /// A name on the sandbox's `PATH`, or a path as the sandbox sees it.
    Command(OsString),
    /// A host file, which is copied in.
    Script(OsString),
}

/// Everything that a run is asked to do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub policy: Policy,
    pub program: Program,
    pub arguments: Vec<OsString>,
    /// Where to keep some of the output, which is still passed on.
    #[serde(skip)]
    pub transcript: Option<Transcript>,
}

/// A policy's limits in the kernel's units.
#[derive(Debug, Clone, Copy)]
pub struct Ceilings {
    pub memory: Option<u64>,
    pub tasks: Option<u64>,
    pub cpus: Option<f64>,
    pub cpu_time: Option<Duration>,
    pub timeout: Option<Duration>,
    pub disk: Option<u64>,
    pub file_size: Option<u64>,
    pub output: Option<u64>,
}

impl Ceilings {
    fn of(policy: &Policy) -> Self {
        let machine = rustix::system::sysinfo();
        let ram = machine.totalram.saturating_mul(machine.mem_unit.into());
        let bytes = |size: Option<Size>| size.map(|size| size.bytes(ram));
        // The kernel counts these in pages, and must read back exactly what it was given.
        let page = rustix::param::page_size() as u64;
        let pages = |size| bytes(size).map(|bytes| (bytes - bytes % page).max(page));
        let limits = policy.limits;
        Self {
            memory: pages(limits.memory),
            tasks: limits.tasks.map(|count| count.0.into()),
            cpus: limits.cpus.map(|cpus| cpus.0),
            cpu_time: limits.cpu_time.map(|time| time.0),
            timeout: limits.timeout.map(|time| time.0),
            disk: pages(limits.disk),
            file_size: bytes(limits.file_size),
            output: bytes(limits.output),
        }
    }
}

pub struct Plan {
    pub view: View,
    pub invocation: Invocation,
    pub environment: Vec<CString>,
    pub search_path: Vec<PathBuf>,
    pub directory: PathBuf,
    pub ceilings: Ceilings,
    /// Binds the command alone, so that it cannot get in init's way.
    pub profile: Option<Profile>,
    /// How many of a run's tasks are fumehood's own, which the policy's limit leaves out.
    pub own_tasks: u64,
}

impl Plan {
    pub fn resolve(job: &Job) -> Result<Self, Refusal> {
        let policy = &job.policy;
        policy
            .check()
            .map_err(|error| Refusal::request(error.to_string()))?;
        let ceilings = Ceilings::of(policy);
        let host = HostEnvironment::read();
        let mut view = View::default();
        system::expose(&mut view);
        for (paths, writable) in [(&policy.read, false), (&policy.write, true)] {
            for path in paths {
                view.grant(path, writable)?;
            }
        }
        let invocation = program::resolve(job, ceilings.disk, &mut view)?;
        let found = toolchains::expose(&mut view, &host, Path::new(&invocation.program));
        view.settle();

        let search_path = environment::search_path(policy, &found.search_path);
        // A command is given its caller's folder only if that was granted.
        let directory = std::env::current_dir()
            .ok()
            .filter(|current| view.is_granted(current));
        let directory = directory.unwrap_or_else(|| WORK.into());
        Ok(Self {
            environment: environment::for_command(
                policy,
                &search_path,
                &directory,
                found.variables,
            )?,
            search_path,
            directory,
            view,
            invocation,
            ceilings,
            profile: policy.seccomp.as_deref().map(Profile::load).transpose()?,
            own_tasks: 1,
        })
    }
}
