//! Policies as TOML.

mod fault;
mod network;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::backend::Backend;
use crate::limits::LimitChanges;
use crate::pattern::Pattern;
use crate::policy::{Policy, check_variable_name};
use crate::receipt::Control;
use crate::scan::ScanMode;
pub use fault::PathResolver;
use fault::{Fault, at, unplaced};
use network::NetworkTable;
use process::ProcessTable;

/// The size past which a policy file is refused.
pub const MAX_POLICY_BYTES: u64 = 1 << 20;

const VERSION: i64 = 1;

/// A fault in a policy file. Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct FileError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// A fumehood policy.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    /// The version of this format.
    #[cfg_attr(test, schemars(range(min = 1, max = 1)))]
    version: i64,
    /// The built-in policy to start from; "clean" if left out.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    extends: Option<Spanned<String>>,
    backend: Option<Backend>,
    /// The image that the Docker backend runs. It is never pulled.
    image: Option<String>,
    /// The Docker backend's OCI runtime, such as "runsc" for gVisor.
    runtime: Option<String>,
    /// The image that is the sandbox's root: a reference, or a path from this file's folder.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    rootfs: Option<Spanned<String>>,
    /// A Docker-format seccomp profile, which stacks on the built-in filter.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    seccomp: Option<Spanned<String>>,
    /// Controls that the run may go without if they cannot be confirmed.
    #[serde(default)]
    waive: BTreeSet<Control>,
    /// Run as one of an ordinary user's subordinate uids, where the host offers them.
    subordinate_uid: Option<bool>,
    /// Ask systemd for a scope when no cgroup can be made without one.
    systemd_scope: Option<bool>,
    scan: Option<ScanMode>,
    #[serde(default)]
    files: Files,
    #[serde(default)]
    env: Env,
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Option<ProcessTable>"))]
    process: Option<Spanned<ProcessTable>>,
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Option<LimitChanges>"))]
    limits: Option<Spanned<LimitChanges>>,
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Option<NetworkTable>"))]
    network: Option<Spanned<NetworkTable>>,
}

/// Host paths, seen at the same path. A relative one starts at the policy file's folder.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
struct Files {
    /// Readable files and folders.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    read: Vec<Spanned<String>>,
    /// Readable and writable files and folders.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    write: Vec<Spanned<String>>,
    /// A folder that is writable and current, under the patterns of the "agent" policy.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    workspace: Option<Spanned<String>>,
    /// Patterns for what cannot be read inside a grant. A leading "!" lifts an earlier one,
    /// and "@secrets" stands for the default set.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    hide: Vec<Spanned<String>>,
    /// Patterns for files that open, but show only blank lines.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mask: Vec<Spanned<String>>,
    /// Patterns for what cannot be created or changed inside a grant.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    protect: Vec<Spanned<String>>,
    /// Whether the command may put a symbolic link in a write grant.
    symlinks: Option<bool>,
    /// Keep the workspace's package caches from one run to the next.
    keep_cache: bool,
}

/// Environment variables.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
struct Env {
    /// Names whose values come from the host.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pass: Vec<Spanned<String>>,
    /// Names with their values.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, String>"))]
    set: BTreeMap<Spanned<String>, String>,
}

/// Read first and alone, so that a newer file is refused for its version and not for its new keys.
fn check_version(text: &str) -> Result<(), Fault> {
    #[derive(Deserialize)]
    struct Header {
        version: Option<Spanned<toml::Value>>,
    }
    match toml::from_str::<Header>(text)?.version {
        Some(version) if version.get_ref().as_integer() == Some(VERSION) => Ok(()),
        Some(version) => Err(at(&version)(format!(
            "this fumehood reads only `version = {VERSION}`: correct it, or upgrade fumehood"
        ))),
        None => Err(Fault(
            0..0,
            format!("the version is missing: start the file with `version = {VERSION}`"),
        )),
    }
}

fn parse(text: &str, resolve: PathResolver<'_>) -> Result<Policy, Fault> {
    check_version(text)?;
    let file: PolicyFile = toml::from_str(text)?;
    let mut policy = match &file.extends {
        Some(name) => Policy::preset(name.get_ref()).map_err(at(name))?,
        None => Policy::clean(),
    };
    policy.backend = file.backend.unwrap_or(policy.backend);
    (policy.image, policy.runtime) = (file.image, file.runtime);
    if let Some(written) = file.rootfs {
        policy.rootfs =
            Some(crate::rootfs::Rootfs::parse(written.get_ref(), resolve).map_err(at(&written))?);
    }
    if let Some(path) = file.seccomp {
        policy.seccomp = Some(resolve(path.get_ref()).map_err(at(&path))?);
    }
    policy.waive.extend(file.waive);
    policy.subordinate_uid = file.subordinate_uid.unwrap_or(policy.subordinate_uid);
    policy.systemd_scope = file.systemd_scope.unwrap_or(policy.systemd_scope);

    let grants = [
        (file.files.read, &mut policy.read),
        (file.files.write, &mut policy.write),
    ];
    for (written, granted) in grants {
        for path in written {
            granted.push(resolve(path.get_ref()).map_err(at(&path))?);
        }
    }
    if let Some(folder) = file.files.workspace {
        policy.workspace = Some(resolve(folder.get_ref()).map_err(at(&folder))?);
    }
    policy.scan = file.scan.unwrap_or(policy.scan);
    policy.symlinks = file.files.symlinks.unwrap_or(policy.symlinks);
    policy.keep_cache = file.files.keep_cache;
    for (written, patterns) in [
        (file.files.hide, &mut policy.hide),
        (file.files.mask, &mut policy.mask),
        (file.files.protect, &mut policy.protect),
    ] {
        for pattern in written {
            patterns.push(pattern.get_ref().parse().map_err(at(&pattern))?);
        }
    }

    let passed = file.env.pass.into_iter().map(|name| (name, None));
    let set = file
        .env
        .set
        .into_iter()
        .map(|(name, value)| (name, Some(value)));
    for (name, value) in passed.chain(set) {
        check_variable_name(name.get_ref()).map_err(at(&name))?;
        policy.env.insert(name.into_inner(), value);
    }

    if let Some(table) = &file.process {
        policy.process = ProcessTable::read(table, resolve)?;
    }
    if let Some(table) = &file.network {
        policy.network = NetworkTable::read(table, policy.network.open, resolve)?;
    }
    if let Some(limits) = file.limits {
        policy.limits.apply(*limits.get_ref());
        policy.check().map_err(at(&limits))?;
    }
    Ok(policy)
}

impl Policy {
    pub fn from_toml(text: &str, resolve: PathResolver<'_>) -> Result<Self, FileError> {
        parse(text, resolve).map_err(|Fault(span, message)| {
            let before = text.get(..span.start).unwrap_or(text);
            let line_so_far = before.rsplit(['\n', '\u{feff}']).next().unwrap_or_default();
            FileError {
                line: before.matches('\n').count() + 1,
                column: line_so_far.chars().count() + 1,
                message,
            }
        })
    }

    /// A file that loads as this policy, with every setting spelt out.
    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        let paths = |paths: &[PathBuf]| {
            (paths
                .iter()
                .map(|path| unplaced(path.display().to_string())))
            .collect()
        };
        let patterns = |patterns: &[Pattern]| {
            patterns
                .iter()
                .map(|pattern| unplaced(pattern.to_string()))
                .collect()
        };
        let mut env = Env::default();
        for (name, value) in &self.env {
            match value {
                Some(value) => drop(env.set.insert(unplaced(name.clone()), value.clone())),
                None => env.pass.push(unplaced(name.clone())),
            }
        }
        toml::to_string(&PolicyFile {
            version: VERSION,
            extends: Some(unplaced(self.preset.clone())),
            backend: Some(self.backend),
            image: self.image.clone(),
            runtime: self.runtime.clone(),
            rootfs: self
                .rootfs
                .as_ref()
                .map(|it| unplaced(it.reference.clone())),
            seccomp: (self.seccomp.as_ref()).map(|path| unplaced(path.display().to_string())),
            waive: self.waive.clone(),
            subordinate_uid: Some(self.subordinate_uid),
            systemd_scope: Some(self.systemd_scope),
            scan: Some(self.scan),
            files: Files {
                read: paths(&self.read),
                write: paths(&self.write),
                workspace: (self.workspace.as_ref())
                    .map(|folder| unplaced(folder.display().to_string())),
                hide: patterns(&self.hide),
                mask: patterns(&self.mask),
                protect: patterns(&self.protect),
                symlinks: Some(self.symlinks),
                keep_cache: self.keep_cache,
            },
            env,
            process: ProcessTable::of(&self.process).map(unplaced),
            limits: Some(unplaced(self.limits.into())),
            network: Some(unplaced(NetworkTable::of(&self.network))),
        })
    }
}

#[cfg(test)]
mod tests;
