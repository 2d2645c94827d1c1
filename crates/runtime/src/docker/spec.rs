//! Resolves a job into the container that it needs. Nothing is changed here.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fumehood_jail::Job;
use fumehood_jail::identity::Ids;
use fumehood_plan::Ceilings;
use fumehood_plan::environment::variables;
use fumehood_plan::names::{HOSTNAME, USER};
use fumehood_plan::refusal::Refusal;
use fumehood_plan::seccomp::{self, Profile};
use fumehood_plan::view::View;

use super::flavor::{Flavor, Room};
use super::grants::{self, Mount, SCRATCH};

pub const SHELL: &str = "/bin/sh";

/// `read` takes one byte at a time, so all that follows the last line is left for the command.
pub const PROGRAM: &str = "_nl='\n'; while IFS= read -r _line; do eval \"$_line\"; done";

/// What `docker/Dockerfile` is built as.
pub const DEFAULT_IMAGE: &str = "fumehood-sandbox";

const MAX_SCRIPT_BYTES: u64 = 4 << 20;
/// The largest page of any supported machine, and so the least size that every engine keeps exactly.
pub const LEAST_SHARE: u64 = 64 << 10;

/// The client copies its configured proxies, passwords included, into variables that are left unset.
pub const PROXY_VARIABLES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "FTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "ftp_proxy",
    "all_proxy",
    "no_proxy",
];
/// Makes the engine's init pass a signal to the command's whole group, as a terminal would.
pub const SIGNAL_THE_GROUP: &str = "TINI_KILL_PROCESS_GROUP";

/// A container's profile also binds the end of the runtime's set-up, and the gate.
const RUNTIME_NEEDS: &[&str] = &[
    "openat", "read", "write", "close", "futex", "getpid", "fcntl",
];
const INIT_NEEDS: &[&str] = &[
    "clone",
    "fork",
    "wait4",
    "kill",
    "setpgid",
    "getpgid",
    "getpgrp",
    "ioctl",
    "rt_sigaction",
    "rt_sigprocmask",
    "rt_sigtimedwait",
];

pub struct Script {
    pub path: PathBuf,
    pub contents: Vec<u8>,
}

pub struct Spec {
    pub image: String,
    pub runtime: Option<String>,
    /// Docker, until the engine has been asked.
    pub flavor: Flavor,
    pub user: Ids,
    pub view: View,
    _over_stores: Vec<std::os::fd::OwnedFd>,
    /// By their paths inside.
    pub mounts: BTreeMap<PathBuf, Mount>,
    pub ceilings: Ceilings,
    pub profile: Option<Profile>,
    /// The built-in filter and the profile, as one.
    pub filter: serde_json::Value,
    /// Whether the engine's init runs first, which it cannot under a profile that forbids forking.
    pub has_init: bool,
    pub script: Option<Script>,
    pub words: Vec<CString>,
    pub environment: Vec<CString>,
    pub directory: PathBuf,
}

impl Spec {
    pub fn resolve(job: &Job) -> Result<Self, Refusal> {
        let policy = &job.policy;
        policy
            .check()
            .map_err(|error| Refusal::request(error.to_string()))?;
        let ceilings = Ceilings::of(policy);
        if ceilings.disk.is_some_and(|disk| disk < 2 * LEAST_SHARE) {
            return Err(
                Refusal::request("a container's scratch cannot be that small").fix("--disk 128k"),
            );
        }
        let (mut view, mounts) = grants::resolve(policy)?;
        let most = ceilings.disk.unwrap_or(u64::MAX).min(MAX_SCRIPT_BYTES);
        let words = job.program.resolve(policy, Some(most), &mut view)?;
        let words = words
            .iter()
            .chain(&job.arguments)
            .map(|word| CString::new(word.as_bytes()));
        let mut words: Vec<CString> = (words.collect::<Result<_, _>>())
            .map_err(|_| Refusal::request("an argument holds a NUL byte"))?;
        let script = view.files.pop().map(|file| {
            let path = Path::new(SCRATCH).join(file.path.file_name().unwrap_or_default());
            let word = words
                .iter_mut()
                .find(|word| word.as_bytes() == file.path.as_os_str().as_bytes());
            if let Some(word) = word {
                *word = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
            }
            Script {
                path,
                contents: file.contents,
            }
        });

        let profile = policy.seccomp.as_deref().map(Profile::load).transpose()?;
        if let Some(profile) = &profile {
            profile.require(RUNTIME_NEEDS, "a container cannot start")?;
        }
        let options = seccomp::Options {
            is_root: false,
            allows_ptrace: false,
            writes_to_host: view.has_writable_grant(),
        };
        let directory = std::env::current_dir()
            .ok()
            .filter(|current| view.is_granted(current));
        Ok(Self {
            _over_stores: grants::keep_from_stores(&view)?,
            image: policy.image.clone().unwrap_or(DEFAULT_IMAGE.into()),
            runtime: policy.runtime.clone(),
            flavor: Flavor::Docker,
            user: grants::user_for(&view),
            filter: seccomp::for_container(options, profile.as_ref())?,
            has_init: profile
                .as_ref()
                .is_none_or(|profile| profile.denied(INIT_NEEDS).is_empty()),
            environment: variables(
                policy,
                [("HOME", SCRATCH), ("LOGNAME", USER), ("USER", USER)]
                    .map(|(name, value)| (name, value.into())),
            )?,
            directory: (policy.process.cwd.iter())
                .fold(directory.unwrap_or(SCRATCH.into()), |start, it| {
                    start.join(it)
                }),
            view,
            mounts,
            ceilings,
            profile,
            script,
            words,
        })
    }

    /// The scratch and shared memory add up to the disk limit.
    pub fn room(&self) -> Room {
        let Some(disk) = self.ceilings.disk else {
            return Room::default();
        };
        let shared = (disk / 16 / LEAST_SHARE).max(1) * LEAST_SHARE;
        let scratch = disk - shared;
        Room {
            scratch,
            // Empty files cost memory but no space, so they have a limit of their own.
            inodes: (scratch / 1024).clamp(4096, 1 << 30),
            shared,
        }
    }

    pub fn runs_as_caller(&self) -> bool {
        grants::needs_the_caller(&self.view)
    }

    /// What `user` is called in the container.
    pub fn user_inside(&self) -> Ids {
        match self.flavor {
            Flavor::RootlessDocker => Ids { uid: 0, gid: 0 },
            _ => self.user,
        }
    }

    pub fn user_and_group(&self) -> String {
        let Ids { uid, gid } = self.user_inside();
        format!("{uid}:{gid}")
    }

    pub fn is_granted(&self, path: &Path) -> bool {
        (self.mounts.keys()).any(|grant| grant.starts_with(path) || path.starts_with(grant))
    }

    /// The policy's limit leaves out the engine's init.
    pub fn tasks(&self) -> Option<u64> {
        self.ceilings
            .tasks
            .map(|tasks| tasks + u64::from(self.has_init))
    }

    pub fn nano_cpus(&self) -> Option<u64> {
        self.ceilings
            .cpus
            .map(|cpus| (cpus * 1e3).round() as u64 * 1_000_000)
    }

    pub fn rlimits(&self) -> Vec<(&'static str, u64)> {
        // At 1, the kernel starts no core handler on the host. The limit on CPU time still holds
        // while the supervisor is stopped.
        let cpu = self
            .ceilings
            .cpu_time
            .map(|most| ("cpu", most.as_secs() + 2));
        let file_size = self.ceilings.file_size.map(|bytes| ("fsize", bytes));
        [
            Some(("core", 1)),
            cpu,
            file_size,
            self.ceilings.stack.map(|bytes| ("stack", bytes)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// The options of `docker create`, but for the name and the seccomp profile.
    pub fn options(&self) -> Vec<String> {
        let fixed = [
            "--pull=never",
            "--interactive",
            "--network=none",
            "--ipc=private",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            "--read-only",
            "--no-healthcheck",
            "--log-driver=none",
            "--label=fumehood",
        ];
        let mut options = Vec::from(fixed.map(String::from));
        options.extend([
            format!("--init={}", self.has_init),
            format!("--hostname={HOSTNAME}"),
            format!("--user={}", self.user_and_group()),
            format!("--workdir={SCRATCH}"),
            format!("--entrypoint={}", SHELL),
            format!("--env={SIGNAL_THE_GROUP}="),
        ]);
        let Ids { uid, gid } = self.user_inside();
        let owner = format!("uid={uid},gid={gid}");
        options.extend((self.flavor).options(self.room(), &owner, |path| self.is_granted(path)));
        options.extend(PROXY_VARIABLES.iter().map(|name| format!("--env={name}=")));
        options.extend(self.runtime.iter().map(|name| format!("--runtime={name}")));
        let numbers = [
            ("memory", self.ceilings.memory),
            ("memory-swap", self.ceilings.memory),
            ("pids-limit", self.tasks()),
        ];
        options.extend(
            numbers
                .iter()
                .filter_map(|(flag, number)| Some(format!("--{flag}={}", (*number)?))),
        );
        options.extend(
            self.nano_cpus()
                .map(|nanos| format!("--cpus={}", nanos as f64 / 1e9)),
        );
        options.extend(
            self.rlimits()
                .iter()
                .map(|(name, most)| format!("--ulimit={name}={most}:{most}")),
        );
        options.extend(
            self.mounts
                .iter()
                .map(|(target, mount)| mount.option(target)),
        );
        options
    }
}
