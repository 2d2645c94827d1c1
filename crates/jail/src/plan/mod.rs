//! Resolves a policy against this host into plain data. Only a kept cache's folder is created.

pub mod environment;
mod network;
pub mod own_files;
mod program;
mod system;
mod toolchains;
pub mod view;
mod workspace;

use std::ffi::{CString, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fumehood_policy::{Backend, Control, Denial, Network, Policy, Size};
use serde::{Deserialize, Serialize};

use crate::guard::{Presence, Traps};
use crate::planted::Projects;
use crate::refusal::{Refusal, Step};
use crate::rules::{self, Rules};
use crate::seccomp::{self, Profile};
use crate::supervisor::transcript::Transcript;
use environment::HostEnvironment;
pub use environment::variables;
pub use program::{Invocation, find_executable, is_executable, resolve as resolve_program};
pub use system::account_files;
use view::View;

/// The scratch, one file system. /tmp and /dev/shm are folders of it too.
pub const SCRATCH: &str = "/sandbox";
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
    #[serde(skip)]
    pub on_denial: Option<OnDenial>,
}

/// Told of each different denial as it happens, up to the number that a receipt lists.
#[derive(Clone)]
pub struct OnDenial(pub Arc<dyn Fn(&Denial) + Send + Sync>);

impl std::fmt::Debug for OnDenial {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("OnDenial")
    }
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
    pub fn of(policy: &Policy) -> Self {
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

/// What the walls are built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A command that is known now.
    Run,
    /// A job that will be delivered.
    Standby,
    /// The same, to be run by a fork of a template.
    Warm,
    /// The template itself, which is shown the same files and runs no job.
    Template,
}

pub struct Plan {
    pub purpose: Purpose,
    /// `Namespaces` or `Landlock`.
    pub backend: Backend,
    pub view: View,
    pub invocation: Invocation,
    pub environment: Vec<CString>,
    pub search_path: Vec<PathBuf>,
    pub directory: PathBuf,
    pub ceilings: Ceilings,
    pub network: Network,
    /// Binds the command alone, so that it cannot get in init's way.
    pub profile: Option<Profile>,
    pub rules: Arc<Rules>,
    pub allows_symlinks: bool,
    pub traps: Traps,
    pub presence: Presence,
    /// What the caller should know, though nothing was denied.
    pub warnings: Vec<String>,
    /// How many of a run's tasks are fumehood's own, which the policy's limit leaves out.
    pub own_tasks: u64,
}

impl Plan {
    pub fn filter_options(&self) -> seccomp::Options {
        seccomp::Options {
            // Without mounts, the scratch is on the host too.
            writes_to_host: self.backend == Backend::Landlock || self.view.has_writable_grant(),
        }
    }

    pub fn resolve(job: &Job, backend: Backend, purpose: Purpose) -> Result<Self, Refusal> {
        let policy = &job.policy;
        policy
            .check()
            .map_err(|error| Refusal::request(error.to_string()))?;
        let ceilings = Ceilings::of(policy);
        let host = HostEnvironment::read();
        let on_host = backend == Backend::Landlock;
        let mut view = View::default();
        if on_host {
            view.scratch = crate::scratch::choose().map_err(|error| {
                Refusal::request(format!("cannot use the temporary folder: {error}"))
                    .fix("set TMPDIR to a writable folder")
            })?;
        }
        system::expose(&mut view);
        let projects = Projects::of(policy);
        view.grant_all(policy, &projects)?;
        let workspace = (policy.workspace.as_ref())
            .map(|folder| workspace::grant(&mut view, &projects, folder))
            .transpose()?;
        let mut network = policy.network.clone();
        // Without a gate, nobody would see what was tried.
        network.learning |= policy.explain && !network.has_hosts();
        let of_network = network::expose(&mut view, &projects, &network)?;
        let invocation = program::resolve(job, ceilings.disk, &mut view)?;
        let mut found =
            toolchains::expose(&mut view, &host, &projects, Path::new(&invocation.program));
        if on_host {
            found
                .variables
                .extend(system::expose_in_place(&mut view, network.has_hosts()));
        }
        // libgit2, and so cargo, stops if this is there and cannot be opened.
        let of_git = Path::new("/etc/gitconfig");
        if on_host && policy.has_agent_patterns() && rules::git::holds_no_secret(of_git) {
            view.follow(of_git, view::Origin::System);
        }
        let current = std::env::current_dir().ok();
        let project = workspace.clone().or(current.clone()).unwrap_or_default();
        let (mut rules, for_git) = rules::compose(policy, &view, &host, project)?;
        let warnings = [found.warnings, std::mem::take(&mut rules.warnings)].concat();
        if let Program::Script(script) = &job.program {
            program::refuse_a_link_to_the_hidden(Path::new(script), &rules)?;
        }
        view.files.extend(for_git);
        if policy.has_agent_patterns() {
            found.variables.extend(workspace::git_identity());
        }
        // Granted late, so that no pattern reaches into it.
        if policy.keep_cache {
            found.variables.extend(workspace::keep_cache(
                &mut view,
                &host,
                workspace.as_deref(),
            )?);
        }
        view.settle();
        if let Some(path) = view.binds.keys().find(|path| rules.hides(path).is_some()) {
            let problem = format!(
                "{} is both shown to the command and hidden from it",
                path.display()
            );
            return Err(
                Refusal::request(problem).fix("drop the grant, or the pattern that hides it")
            );
        }

        let search_path = environment::search_path(policy, &found.search_path);
        // A command is given its caller's folder only if that was granted.
        let directory = workspace.or(current.filter(|current| view.is_granted(current)));
        let directory = directory.filter(|_| purpose == Purpose::Run);
        let directory = directory.unwrap_or_else(|| view.work());
        let has_rules = !rules.protected.is_empty()
            || !rules.hidden.is_empty()
            || !policy.symlinks
            || !view.movable_holders().is_empty();
        let is_ruled = has_rules && view.has_writable_grant();
        // No guard can serve a template's fork, so a job runs cold where there is a FIFO.
        let is_warm = matches!(purpose, Purpose::Warm | Purpose::Template);
        let needs_guard_for_fifos = (view.grants_with_writable_fifos().into_iter())
            .any(|grant| !is_warm || crate::paths::may_hold_a_fifo(grant));
        let traps = Traps {
            hides: on_host && !rules.masked.is_empty(),
            writes: on_host || policy.explain || is_ruled || needs_guard_for_fifos,
            explains: policy.explain,
            drafts: is_ruled && rules.git.is_some(),
        };
        let shared = view.outermost_grants(|origin| is_ruled && origin == view::Origin::Write);
        let presence = Presence::announce(&shared).step(
            Control::Filesystem,
            "tell other runs which folders this one writes to",
        )?;
        Ok(Self {
            environment: environment::for_command(
                policy,
                &search_path,
                &directory,
                view.home(),
                [found.variables, of_network].concat(),
            )?,
            purpose,
            backend,
            search_path,
            directory,
            view,
            invocation,
            ceilings,
            network,
            profile: policy.seccomp.as_deref().map(Profile::load).transpose()?,
            rules: Arc::new(rules),
            allows_symlinks: policy.symlinks,
            traps,
            presence,
            warnings,
            own_tasks: 1 + u64::from(traps.any()) + u64::from(on_host),
        })
    }
}
