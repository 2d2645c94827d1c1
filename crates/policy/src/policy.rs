//! What is wanted of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::limits::Limits;
use crate::network::Network;
use crate::pattern::Pattern;
use crate::process::Process;
use crate::receipt::Control;
use crate::rootfs::{Rootfs, Unpacked};
use crate::scan::ScanMode;
use crate::text::closest;
use crate::units::{Count, Size, Time, ValueError};

/// The names of the built-in policies.
pub const PRESETS: &[&str] = &["clean", "strict", "agent", "qinglong", "qinglong-strict"];

/// A complete policy: a preset, with a file's and the caller's changes applied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The preset that this policy extends.
    pub preset: String,
    pub backend: Backend,
    /// The Docker backend's image and OCI runtime.
    pub image: Option<String>,
    pub runtime: Option<String>,
    /// An image that takes the place of the host's system, under the namespaces backend.
    pub rootfs: Option<Rootfs>,
    /// A Docker-format profile that stacks on the built-in filter.
    pub seccomp: Option<PathBuf>,
    /// Controls that the run may go without if they cannot be confirmed.
    pub waive: BTreeSet<Control>,
    /// Prefer a subordinate uid to an ordinary user's own.
    pub subordinate_uid: bool,
    /// Ask systemd for a scope when no cgroup can be made without one.
    pub systemd_scope: bool,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// A folder that is writable and current.
    pub workspace: Option<PathBuf>,
    pub hide: Vec<Pattern>,
    /// What opens, but shows nothing of what it holds.
    pub mask: Vec<Pattern>,
    pub protect: Vec<Pattern>,
    /// Whether a symbolic link may be put in a write grant.
    pub symlinks: bool,
    pub scan: ScanMode,
    /// Keep the workspace's package caches from one run to the next.
    pub keep_cache: bool,
    /// Report denied reads and system calls too.
    pub explain: bool,
    /// The file that this policy was read from.
    pub file: Option<PathBuf>,
    /// The audit log, to be kept from the command.
    pub log: Option<PathBuf>,
    /// Variables to set; `None` takes the host's value.
    pub env: BTreeMap<String, Option<String>>,
    pub process: Process,
    pub limits: Limits,
    pub network: Network,
}

impl Default for Policy {
    fn default() -> Self {
        Self::clean()
    }
}

impl Policy {
    pub fn clean() -> Self {
        Self {
            preset: "clean".into(),
            backend: Backend::Auto,
            image: None,
            runtime: None,
            rootfs: None,
            seccomp: None,
            waive: BTreeSet::new(),
            subordinate_uid: false,
            systemd_scope: true,
            read: Vec::new(),
            write: Vec::new(),
            workspace: None,
            hide: Vec::new(),
            mask: Vec::new(),
            protect: Vec::new(),
            symlinks: true,
            scan: ScanMode::Off,
            keep_cache: false,
            explain: false,
            file: None,
            log: None,
            env: BTreeMap::new(),
            process: Process::default(),
            network: Network::default(),
            limits: Limits {
                memory: Some(Size::mebibytes(1024)),
                tasks: Some(Count(256)),
                timeout: Some(Time(Duration::from_secs(300))),
                disk: Some(Size::mebibytes(512)),
                ..Limits::default()
            },
        }
    }

    pub fn strict() -> Self {
        Self {
            preset: "strict".into(),
            subordinate_uid: true,
            limits: Limits {
                memory: Some(Size::mebibytes(256)),
                tasks: Some(Count(32)),
                cpus: None,
                cpu_time: Some(Time(Duration::from_secs(10))),
                timeout: Some(Time(Duration::from_secs(30))),
                disk: Some(Size::mebibytes(10)),
                file_size: Some(Size::mebibytes(10)),
                output: Some(Size::mebibytes(10)),
            },
            ..Self::clean()
        }
    }

    pub fn agent() -> Self {
        Self {
            preset: "agent".into(),
            limits: Limits {
                memory: Some(Size::PercentOfRam(75)),
                tasks: Some(Count(4096)),
                disk: Some(Size::PercentOfRam(50)),
                ..Limits::default()
            },
            ..Self::clean()
        }
    }

    /// Without its paths and variables, which depend on the host.
    fn qinglong(name: &str) -> Self {
        Self {
            preset: name.into(),
            // Scripts expect EACCES, and a read-only mount gives EROFS.
            backend: Backend::Landlock,
            // The panel writes its logs and copies scripts into the same folders, and follows links.
            symlinks: false,
            network: Network {
                open: true,
                ..Network::default()
            },
            ..Self::agent()
        }
    }

    /// A workspace gets the `agent` patterns whichever limits it runs under.
    pub fn has_agent_patterns(&self) -> bool {
        self.preset == "agent" || self.workspace.is_some()
    }

    pub fn unpacked(&self) -> Option<&Unpacked> {
        self.rootfs.as_ref()?.image.as_ref()
    }

    /// Whether the caller has asked for anything to be hidden or masked.
    pub fn conceals(&self) -> bool {
        !self.hide.is_empty() || !self.mask.is_empty()
    }

    pub fn preset(name: &str) -> Result<Self, ValueError> {
        match name {
            "clean" => Ok(Self::clean()),
            "strict" => Ok(Self::strict()),
            "agent" => Ok(Self::agent()),
            "qinglong" | "qinglong-strict" => Ok(Self::qinglong(name)),
            _ => Err(ValueError(match closest(name, PRESETS.iter().copied()) {
                Some(meant) => format!("no policy is named {name:?}: did you mean {meant:?}?"),
                None => format!("no policy is named {name:?}: use {}", PRESETS.join(", ")),
            })),
        }
    }

    /// Refuses values that are well formed but under which nothing could run.
    pub fn check(&self) -> Result<(), ValueError> {
        let floors = [
            ("memory", self.limits.memory, 4 << 20),
            ("disk", self.limits.disk, 4 << 10),
        ];
        for (name, size, floor) in floors {
            if let Some(Size::Bytes(bytes)) = size
                && bytes < floor
            {
                return Err(ValueError(format!(
                    "a {name} limit of {bytes} bytes is below the least, {}: give a unit, as in 256m",
                    Size::Bytes(floor)
                )));
            }
        }
        self.process.check()?;
        self.network.check()?;
        if let Some(secret) = self
            .network
            .secrets
            .iter()
            .find(|it| self.env.contains_key(&it.name))
        {
            return Err(ValueError(format!(
                "{} is both a secret and a variable of the command: drop its --env",
                secret.name
            )));
        }
        self.env
            .keys()
            .try_for_each(|name| check_variable_name(name))
    }
}

pub fn check_variable_name(name: &str) -> Result<(), ValueError> {
    if name.is_empty() || name.contains(['=', '\0']) || name.contains(char::is_whitespace) {
        return Err(ValueError(format!(
            "{name:?} is not a variable's name: it must be one word with no \"=\""
        )));
    }
    Ok(())
}
