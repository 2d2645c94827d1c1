//! The flags that choose a policy and change it.

use std::path::{Path, PathBuf};

use fumehood_policy::{
    Backend, Control, Count, Cpus, Limit, LimitChanges, PRESETS, Pattern, Policy, ScanMode, Size,
    Time,
};
use fumehood_runtime::load::{check_may_place_secrets, load_policy, resolve_path};

use crate::network::NetworkOptions;
use crate::process::ProcessOptions;
use crate::same_file::Named;

/// What `-c` runs.
pub const SHELL: &str = "/bin/sh";

#[derive(Default, PartialEq, clap::Args)]
pub struct PolicyOptions {
    /// clean (the default), strict, agent, qinglong, or a TOML file
    #[arg(long, value_name = "NAME|FILE")]
    pub policy: Option<PathBuf>,
    /// auto, namespaces, landlock or docker
    #[arg(long)]
    backend: Option<Backend>,
    /// Use this image as the root, with no engine: a reference, or ./ and an archive or a folder
    #[arg(long, value_name = "REF")]
    rootfs: Option<String>,
    /// Run in a container of this image, which is never pulled
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The container's OCI runtime, such as runsc for gVisor
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
    /// Stack a Docker-format seccomp profile on the built-in filter
    #[arg(long, value_name = "FILE")]
    seccomp: Option<PathBuf>,
    /// Let the command read a host file or folder, at the same path
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the command read and write a host file or folder, at the same path
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Make a project writable and current, under the agent policy
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Make what matches unreadable inside the grants; '!GLOB' lifts a rule; @secrets is the default set
    #[arg(long, value_name = "GLOB")]
    hide: Vec<Pattern>,
    /// As --hide, but the files open, and show only blank lines
    #[arg(long, value_name = "GLOB")]
    mask: Vec<Pattern>,
    /// Keep what matches from being created, changed or removed; '!GLOB' lifts a rule
    #[arg(long, value_name = "GLOB")]
    protect: Vec<Pattern>,
    /// Keep the workspace's package caches for its next run
    #[arg(long)]
    keep_cache: bool,
    /// Look at the code first, and report what is risky in it
    #[arg(long)]
    scan: bool,
    /// Set a variable, or pass on the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Go on if this control cannot be confirmed; the receipt shows it
    #[arg(long, value_name = "CONTROL", value_delimiter = ',')]
    waive: Vec<Control>,
    #[command(flatten)]
    process: ProcessOptions,
    #[command(flatten)]
    network: NetworkOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Limits on the whole tree (\"none\" lifts one)")]
struct LimitOptions {
    /// Memory, such as 256m or 75%
    #[arg(long, value_name = "SIZE")]
    memory: Option<Limit<Size>>,
    /// Processes and threads at one time
    #[arg(long, value_name = "N")]
    tasks: Option<Limit<Count>>,
    /// Share of the processor, where 1 is one core
    #[arg(long, value_name = "N")]
    cpus: Option<Limit<Cpus>>,
    /// Processor time, such as 10s
    #[arg(long, value_name = "DUR")]
    cpu_time: Option<Limit<Time>>,
    /// Time on the clock, such as 500ms or 5m
    #[arg(long, value_name = "DUR")]
    timeout: Option<Limit<Time>>,
    /// The scratch: working folder, home, /tmp and /dev/shm together
    #[arg(long, value_name = "SIZE")]
    disk: Option<Limit<Size>>,
    /// Any one file written
    #[arg(long, value_name = "SIZE")]
    file_size: Option<Limit<Size>>,
    /// Standard output and standard error together
    #[arg(long, value_name = "SIZE")]
    output: Option<Limit<Size>>,
}

impl PolicyOptions {
    pub fn into_policy(self) -> Result<Policy, String> {
        let base = self.base()?;
        self.apply(base)
    }

    /// For a review, unless the options or their policy name another.
    pub fn default_to_this_workspace(&mut self) {
        if self.workspace.is_none() && !self.base().is_ok_and(|it| it.workspace.is_some()) {
            self.workspace = Some(".".into());
        }
    }

    pub fn closes_the_network(&self) -> bool {
        self.network.closes()
    }

    pub fn places_the_secret(&self, name: &str) -> bool {
        self.network.places(name)
    }

    /// The policy that the other options change.
    pub fn base(&self) -> Result<Policy, String> {
        match &self.policy {
            Some(name) => load_policy(name).map_err(|error| error.to_string()),
            None if self.workspace.is_some() => Ok(Policy::agent()),
            None => Ok(Policy::clean()),
        }
    }

    /// The policy's file, unless a built-in policy is named.
    pub fn file(&self) -> Option<Named> {
        let is_preset = |name: &PathBuf| PRESETS.iter().any(|it| name.as_os_str() == *it);
        let file = self.policy.clone().filter(|name| !is_preset(name));
        file.map(|file| ("--policy", file))
    }

    /// Every path that these options and `base` name, even if one of them will be refused.
    pub fn paths<'a>(&'a self, base: Option<&'a Policy>) -> impl Iterator<Item = Named> + 'a {
        let given = [
            ("--seccomp", self.seccomp.as_slice()),
            ("--read", &self.read),
            ("--write", &self.write),
        ];
        let loaded = base.into_iter().flat_map(|policy| {
            [
                ("the policy's seccomp profile", policy.seccomp.as_slice()),
                ("a read grant of the policy", &policy.read),
                ("a write grant of the policy", &policy.write),
            ]
        });
        let resolve =
            |path: &PathBuf| resolve_path(Path::new("."), path).unwrap_or_else(|_| path.clone());
        let others = (given.into_iter().chain(loaded))
            .flat_map(move |(name, paths)| paths.iter().map(move |path| (name, resolve(path))));
        let of_policy = base
            .iter()
            .flat_map(|it| it.network.secret_files.values().map(PathBuf::as_path));
        let secrets = Vec::from_iter(
            self.network
                .secret_files()
                .chain(of_policy)
                .map(|it| ("a secret's file", resolve(&it.into()))),
        );
        let of_policy = base.and_then(|it| Some(&it.rootfs.as_ref()?.reference));
        let image =
            (self.rootfs.as_ref().or(of_policy)).map(|it| ("the image", resolve(&it.into())));
        let image = image.filter(|(_, path)| path.is_file());
        self.file()
            .into_iter()
            .chain(others)
            .chain(secrets)
            .chain(image)
    }

    pub fn apply(self, mut policy: Policy) -> Result<Policy, String> {
        let has_secrets_of_a_file = self.policy.is_some() && !policy.network.secrets.is_empty();
        if let Some(folder) = self.workspace {
            let found = resolve_path(Path::new("."), &folder);
            policy.workspace = Some(found.map_err(|error| format!("--workspace: {error}"))?);
        }
        policy.hide.extend(self.hide);
        policy.mask.extend(self.mask);
        policy.protect.extend(self.protect);
        if self.scan {
            policy.scan = policy.scan.max(ScanMode::Warn);
        }
        policy.keep_cache |= self.keep_cache;
        policy.backend = self.backend.unwrap_or(policy.backend);
        if let Some(written) = self.rootfs {
            policy.rootfs =
                Some(crate::image::named(&written).map_err(|error| format!("--rootfs: {error}"))?);
        }
        policy.image = self.image.or(policy.image);
        policy.runtime = self.runtime.or(policy.runtime);
        if let Some(profile) = self.seccomp {
            let found = resolve_path(Path::new("."), &profile);
            policy.seccomp = Some(found.map_err(|error| format!("--seccomp: {error}"))?);
        }
        policy.waive.extend(self.waive);
        self.network.apply(&mut policy.network)?;
        for (flag, paths, granted) in [
            ("--read", self.read, &mut policy.read),
            ("--write", self.write, &mut policy.write),
        ] {
            for path in paths {
                granted.push(
                    resolve_path(Path::new("."), &path)
                        .map_err(|error| format!("{flag}: {error}"))?,
                );
            }
        }
        self.process.apply(&mut policy);
        policy.env.extend(
            self.env
                .into_iter()
                .map(|setting| match setting.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
                    None => (setting, None),
                }),
        );
        let LimitOptions {
            memory,
            tasks,
            cpus,
            cpu_time,
            timeout,
            disk,
            file_size,
            output,
        } = self.limits;
        policy.limits.apply(LimitChanges {
            memory,
            tasks,
            cpus,
            cpu_time,
            timeout,
            disk,
            file_size,
            output,
        });
        if has_secrets_of_a_file {
            check_may_place_secrets(&policy)?;
        }
        policy.check().map_err(|error| error.to_string())?;
        Ok(policy)
    }
}
