//! All that is decided about a sandbox before it is built.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fumehood_policy::{Backend, Control, Network, Policy};
use serde::{Deserialize, Serialize};

use crate::ceilings::Ceilings;
use crate::environment::{self, HostEnvironment};
use crate::machine::{self, CgroupMounts};
use crate::names::SCRATCH_PREFIX;
use crate::planted::Projects;
use crate::presence::{self, Presence};
use crate::program::{self, Program};
use crate::refusal::{Refusal, Step};
use crate::rules::{self, Rules};
use crate::seccomp::{self, Profile};
use crate::storage::{self, Storage};
use crate::trust::Authorities;
use crate::view::{self, NewFile, View};
use crate::{
    defaults, directory, home, image, network, packages, system, toolchains, trust, workspace,
};

/// What the walls are built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// One command, which the sandbox ends with.
    Run,
    /// Any number of commands, until it is dropped.
    Lasting,
    /// One command that brings its own files, and starts among them.
    Job,
    /// The same, run by a fork of a template.
    WarmJob,
    /// The template itself, which is shown the same files and runs no job.
    Template,
}

/// What a sandbox needs the guard for.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Traps {
    pub writes: bool,
    /// Reads, to refuse those of what is hidden.
    pub hides: bool,
    /// Reads and refused calls, only to report them.
    pub explains: bool,
    /// Writes to the one descriptor that stands for a file of git's.
    pub drafts: bool,
    /// Renames, since overlayfs cannot move a folder of a lower layer.
    pub renames: bool,
    /// Looks at paths, so that a masked file is the same one by name as by descriptor.
    pub masks: bool,
    /// The requests of `ptrace` that could leave a process unkillable.
    pub tracers: bool,
    /// Calls of root's that set a set-id bit on the host's disk, to make them without it.
    pub set_id: bool,
    /// Questions about processors, to answer with this many.
    pub processors: Option<usize>,
}

impl Traps {
    pub fn any(self) -> bool {
        self.writes
            || self.explains
            || self.renames
            || self.tracers
            || self.set_id
            || self.processors.is_some()
    }
}

/// Only one that [`is_self_contained`](Self::is_self_contained) can be sent to another process.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub policy: Policy,
    pub purpose: Purpose,
    /// `Namespaces` or `Landlock`.
    pub backend: Backend,
    pub view: View,
    /// Otherwise its files end with it.
    pub storage: Option<Storage>,
    /// What the program that it was made for starts with, before any argument.
    pub words: Vec<OsString>,
    pub environment: Vec<CString>,
    pub directory: PathBuf,
    pub ceilings: Ceilings,
    pub cgroup_mounts: Vec<CgroupMounts>,
    pub network: Network,
    /// The host's, if the gate reads any requests.
    pub authorities: Authorities,
    /// Binds the command alone, so that it cannot get in init's way.
    #[serde(skip)]
    pub profile: Option<Profile>,
    #[serde(skip)]
    pub rules: Arc<Rules>,
    pub traps: Traps,
    #[serde(skip)]
    filter: OnceLock<Vec<seccomp::Instruction>>,
    #[serde(skip)]
    pub presence: Presence,
    /// What the caller should know, though nothing was denied.
    pub warnings: Vec<String>,
    /// How many of a sandbox's tasks are fumehood's own, which the policy's limit leaves out.
    pub own_tasks: u64,
}

/// A name that nobody could have prepared. All have the same length.
fn random_name() -> Result<String, Refusal> {
    fumehood_sys::random::name().step(Control::Filesystem, "name the scratch")
}

fn choose_scratch() -> Result<PathBuf, Refusal> {
    let folder = std::env::temp_dir().canonicalize().map_err(|error| {
        Refusal::request(format!("cannot use the temporary folder: {error}"))
            .fix("set TMPDIR to a writable folder")
    })?;
    Ok(folder.join(format!("{SCRATCH_PREFIX}{}", random_name()?)))
}

/// Refuses a grant in a store. Returns the marks on those that hold its place.
fn keep_from_stores(view: &View, host: &HostEnvironment) -> Result<Vec<OwnedFd>, Refusal> {
    let grants = || view.grants().map(|(path, _)| path);
    let stores = grants()
        .next()
        .map(|_| storage::real_stores(host))
        .unwrap_or_default();
    if let Some(path) = grants().find(|path| stores.iter().any(|it| path.starts_with(it))) {
        let problem = format!(
            "cannot grant {}: it is in fumehood's store or image cache",
            path.display()
        );
        return Err(Refusal::request(problem).fix("copy what is needed out of it first"));
    }
    let holding = stores
        .iter()
        .find(|it| view.scratch.starts_with(it) && view.is_granted(it));
    if let Some(store) = holding {
        let problem = format!(
            "without namespaces this sandbox's files are in {}, so no grant may hold that",
            store.display()
        );
        return Err(Refusal::request(problem).fix("grant smaller folders, or set XDG_STATE_HOME"));
    }
    let above = grants().filter(|path| stores.iter().any(|it| it.starts_with(path)));
    Ok(presence::hold_off_stores(above))
}

impl Plan {
    pub fn filter_options(&self) -> seccomp::Options {
        seccomp::Options {
            // Without mounts, the scratch is on the host too.
            writes_to_host: self.backend == Backend::Landlock
                || self.storage.is_some()
                || self.view.has_writable_grant(),
            allows_ptrace: self.policy.process.allow_ptrace,
            is_root: self.policy.process.is_root(),
        }
    }

    /// The filter of a command that has no guard.
    pub fn filter(&self) -> &[seccomp::Instruction] {
        self.filter
            .get_or_init(|| seccomp::built_in(self.filter_options()))
    }

    /// Whether it has no rule, profile, authority or lock, each of which is for one moment and one process.
    pub fn is_self_contained(&self) -> bool {
        self.network.intercepted().next().is_none()
            && self.rules.labels.is_empty()
            && self.profile.is_none()
            && !self.view.has_writable_grant()
    }

    /// Gives the sandbox's programs the authority that its gate has made.
    pub fn trust(&mut self, own: &Vec<u8>) {
        let has_mounts = self.backend == Backend::Namespaces;
        let Authorities {
            trusted, doubtful, ..
        } = &self.authorities;
        let all = trusted.iter().chain(doubtful).chain([own]);
        let files = trust::files(&self.view, has_mounts, all);
        self.view.files.extend(files);
    }

    /// Makes a self-contained plan fit for another sandbox, if its scratch is a folder on the host.
    pub fn renew_scratch(&mut self) -> Result<(), Refusal> {
        if self.backend == Backend::Namespaces {
            return Ok(());
        }
        self.move_scratch(choose_scratch()?);
        Ok(())
    }

    /// The same, for a scratch that is to be in `folder`.
    pub fn renew_scratch_in(&mut self, folder: &Path) -> Result<(), Refusal> {
        self.move_scratch(folder.join(random_name()?));
        Ok(())
    }

    /// Whether a self-contained plan has found all as `earlier` did, down to the inodes.
    pub fn repeats(&mut self, earlier: &Self) -> bool {
        self.move_scratch(earlier.view.scratch.clone());
        let [new, old] = [self, earlier].map(|plan| serde_json::to_vec(plan).ok());
        new.is_some() && new == old
    }

    fn move_scratch(&mut self, scratch: PathBuf) {
        let old = std::mem::replace(&mut self.view.scratch, scratch.clone());
        let moved = |path: &OsStr| match Path::new(path).strip_prefix(&old) {
            Ok(rest) => scratch.join(rest).into_os_string(),
            Err(_) => path.into(),
        };
        let files = self.view.files.iter_mut().map(|file| &mut file.path);
        for path in files.chain([&mut self.directory]) {
            *path = moved(path.as_os_str()).into();
        }
        for assignment in &mut self.environment {
            let (name, value) = environment::split(assignment);
            let whole = [name.as_bytes(), b"=", &moved(value).into_vec()].concat();
            *assignment = CString::new(whole).unwrap_or_default();
        }
    }

    /// `program` is shown even if it belongs to no toolchain.
    pub fn resolve(
        policy: &Policy,
        program: Option<&Program>,
        backend: Backend,
        purpose: Purpose,
        storage: Option<&Storage>,
    ) -> Result<Self, Refusal> {
        policy
            .check()
            .map_err(|error| Refusal::request(error.to_string()))?;
        let ceilings = Ceilings::of(policy);
        let host = HostEnvironment::read();
        let has_mounts = backend == Backend::Namespaces;
        let image = image::of(policy, backend)?;
        let mut view = match storage {
            _ if has_mounts => image.map(image::view).unwrap_or_default(),
            Some(storage) => View::with_scratch(storage.top.join(storage::SCRATCH)),
            None => View::with_scratch(choose_scratch()?),
        };
        let asked_home = storage.and_then(|it| it.home.as_deref());
        if asked_home.is_some() && image.is_none() {
            // The files that are made for tools must be where `HOME` will lead.
            view.other_home = Some(view.work());
        }
        view.files.push(system::hosts_file());
        if image.is_none() {
            system::expose(&mut view);
        }
        let projects = Projects::of(policy);
        view.grant_all(policy, &projects)?;
        let is_copied = storage.is_some_and(|storage| storage.is_under_review);
        let (workspace, of_copy) = match &policy.workspace {
            Some(folder) if is_copied => {
                let (real, warning) = workspace::copy(&mut view, &projects, folder, has_mounts)?;
                (Some(real), warning)
            }
            Some(folder) => (Some(workspace::grant(&mut view, &projects, folder)?), None),
            None => (None, None),
        };
        let over_stores = keep_from_stores(&view, &host)?;
        if view.has_writable_grant() {
            (defaults::caches().iter()).try_for_each(|cache| view.keep_read_only(cache))?;
        }
        let cgroup_mounts = machine::expose(&mut view, &ceilings, has_mounts);
        let is_job = !matches!(purpose, Purpose::Run | Purpose::Lasting);
        let mut network = policy.network.clone();
        // Without a gate, nobody would see what was tried.
        network.learning |= policy.explain && !network.has_hosts();
        // The sandbox could have no resolver's settings of its own beside such a grant.
        let has_own_etc = network::covered_settings(&view, has_mounts).is_none();
        network.may_widen = storage.is_some() && purpose == Purpose::Lasting && has_own_etc;
        network.allow_the_intercepted();
        let mut of_network = network::expose(&mut view, &projects, &network, has_mounts)?;
        let intercepts = network.intercepted().next().is_some();
        // Java says on standard error that it took these, which a job's client would not expect.
        let mut for_java =
            Vec::from_iter((!has_mounts && !is_job).then(|| system::options_for_java(&view)));
        if intercepts {
            let (variables, option) = trust::variables(&view, has_mounts);
            of_network.extend(variables);
            for_java.push(option.into());
        }
        of_network.extend(
            (!for_java.is_empty())
                .then(|| (environment::JAVA_OPTIONS, for_java.join(OsStr::new(" ")))),
        );
        let words = program.map(|program| program.resolve(policy, ceilings.disk, &mut view));
        let words = words.transpose()?.unwrap_or_default();
        let named = words.first().map(Path::new);
        let named =
            named.filter(|it| program.is_some_and(|program| program.may_show(it, &projects)));
        let named = named.unwrap_or(Path::new(""));
        let mut found = match image {
            Some(_) => toolchains::Found::default(),
            None => toolchains::expose(
                &mut view,
                &host,
                &projects,
                named,
                policy.has_agent_patterns(),
            ),
        };
        let of_image = image.map(|it| image::variables(&mut view, it, policy.process.is_root()));
        if !has_mounts {
            let in_place = system::expose_in_place(&mut view, network.has_hosts());
            found.variables.extend(in_place);
            // libgit2, and so cargo, stops if this is there and cannot be opened.
            let of_git = Path::new("/etc/gitconfig");
            if policy.has_agent_patterns() && rules::git::holds_no_secret(of_git) {
                view.follow(of_git, view::Origin::System);
            }
        }
        if let Some(project) = workspace.as_deref().filter(|_| image.is_none()) {
            found
                .warnings
                .extend(packages::prepare(&mut view, &host, project, has_mounts));
        }
        if image.is_none() {
            defaults::expose(&mut view, has_mounts);
        }
        let directory = if is_job {
            view.work()
        } else {
            directory::choose(
                &mut view,
                policy,
                workspace.as_deref(),
                is_copied && !has_mounts,
            )
        };
        let project = workspace
            .clone()
            .or_else(|| std::env::current_dir().ok())
            .unwrap_or_default();
        if policy.keep_cache {
            let kept = workspace::keep_cache(&mut view, &host, workspace.as_deref(), is_copied);
            found.variables.extend(kept?);
        }
        let (mut rules, for_git) = rules::compose(policy, &view, &host, project)?;
        let authorities = match intercepts {
            true => trust::of_the_host(&projects),
            false => Authorities::default(),
        };
        let warnings = [
            Vec::from_iter(authorities.warning.clone()),
            Vec::from_iter(intercepts.then(|| trust::warning(policy)).flatten()),
            found.warnings,
            environment::warnings(policy),
            std::mem::take(&mut rules.warnings),
            Vec::from_iter(of_copy),
            Vec::from_iter(
                image
                    .filter(|_| storage.is_none())
                    .and_then(|_| image::limitation()),
            ),
        ]
        .concat();
        if let Some(Program::Script(script)) = program {
            program::refuse_a_link_to_the_hidden(Path::new(script), &rules)?;
        }
        network::check_secret_files(&mut network, &view, &projects, &rules, workspace.as_deref())?;
        view.files.extend(for_git);
        let seeds = storage.iter().flat_map(|it| &it.seeds);
        view.files.extend(Vec::from_iter(
            seeds.map(|(path, text)| NewFile::new(view.home().join(path), text.clone())),
        ));
        if policy.has_agent_patterns() {
            found.variables.extend(workspace::git_identity());
        } else if view.has_writable_grant() && !is_job {
            (rules.git_warnings).extend(rules::git::required_filters_warning(&host, &view));
        }
        let named = policy.read.iter().chain(&policy.write);
        home::link_grants(&mut view, &host, named.chain(&policy.workspace));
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

        let directory = match asked_home.filter(|_| has_mounts) {
            Some(name) => directory::give_name(&mut view, directory, name),
            None => directory,
        };
        let search_path = match image.filter(|_| !policy.env.contains_key("PATH")) {
            Some(image) => image::search_path(image),
            None => environment::search_path(policy, &found.search_path),
        };
        let has_rules = !rules.protected.is_empty()
            || !rules.hidden.is_empty()
            || !policy.symlinks
            || view.nested_read_grants().next().is_some();
        let is_ruled = has_rules && view.has_writable_grant();
        // In namespaces no guard can serve a template's fork, so a job runs cold where there is a FIFO.
        let is_warm = matches!(purpose, Purpose::WarmJob | Purpose::Template);
        let needs_guard_for_fifos = has_mounts
            && (view.grants_with_writable_fifos().into_iter())
                .any(|grant| !is_warm || crate::paths::may_hold_a_fifo(grant));
        let traps = Traps {
            hides: !has_mounts && !rules.masked.is_empty(),
            writes: !has_mounts || policy.explain || is_ruled || needs_guard_for_fifos,
            explains: policy.explain,
            drafts: is_ruled && rules.git.is_some(),
            masks: !has_mounts && rules.masked.keys().any(|path| rules.opens(path)),
            tracers: policy.process.allow_ptrace,
            set_id: policy.process.is_root() && (storage.is_some() || view.has_writable_grant()),
            processors: machine::processors(&ceilings).filter(|_| !(has_mounts && is_warm)),
            renames: storage.is_some_and(|storage| storage.overlays.is_some()),
        };
        let shared = view.outermost_grants(|origin| is_ruled && origin == view::Origin::Write);
        let mut presence = Presence::announce(&shared).step(
            Control::Filesystem,
            "tell other runs which folders this one writes to",
        )?;
        presence.keep(over_stores);
        Ok(Self {
            storage: storage.cloned(),
            environment: environment::for_command(
                policy,
                &search_path,
                &directory,
                asked_home.map_or_else(|| view.home(), |_| directory.clone()),
                [of_image.unwrap_or_default(), found.variables, of_network].concat(),
            )?,
            purpose,
            backend,
            policy: policy.clone(),
            directory,
            view,
            words,
            ceilings,
            cgroup_mounts,
            authorities,
            network,
            profile: policy.seccomp.as_deref().map(Profile::load).transpose()?,
            rules: Arc::new(rules),
            traps,
            filter: OnceLock::new(),
            presence,
            warnings,
            own_tasks: 1 + u64::from(traps.any()) + u64::from(!has_mounts && !is_warm),
        })
    }
}
