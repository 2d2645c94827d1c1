//! All that a sandbox is started from, the first time and every later one.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fumehood_policy::{Backend, Policy, ScanMode, shell_word};
use serde::{Deserialize, Serialize};

use crate::error::{Doing, Error, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub created: SystemTime,
    /// As a policy file, whose format every later version reads.
    policy: String,
    policy_file: Option<PathBuf>,
    explain: bool,
    pub backend: Backend,
    /// The caller's folder and `PATH` at creation, which decide where it starts and what it is shown.
    pub directory: PathBuf,
    pub search_path: String,
    /// Each granted path, with where it led.
    grants: Vec<(PathBuf, PathBuf)>,
    /// The workspace's real path.
    pub project: Option<PathBuf>,
    /// Under review: when the private copy was taken.
    pub copied: Option<SystemTime>,
    /// The frozen layers beneath its own, newest first. `None` if it has no overlays.
    pub layers: Option<Vec<String>>,
    /// What a plain copy of the project took, which the disk limit leaves out.
    pub allowance: u64,
}

impl Record {
    pub fn new(policy: &Policy, is_under_review: bool) -> Result<Self> {
        let real = |path: &Path| {
            path.canonicalize()
                .doing(format_args!("reach {}", path.display()))
        };
        let mut policy = policy.clone();
        let mut grants = Vec::new();
        for path in (policy.read.iter_mut().chain(&mut policy.write)).chain(&mut policy.workspace) {
            *path = std::path::absolute(&*path).doing("find the current folder")?;
            grants.push((path.clone(), real(path)?));
        }
        if policy.scan != ScanMode::Off {
            let problem = "the scanner reads the host's files, which a stored sandbox does not run";
            return Err(Error::refused(
                problem,
                "drop the scan, or run `fumehood scan` first",
            ));
        }
        let project = policy.workspace.as_deref().map(real).transpose()?;
        if is_under_review && project.is_none() {
            return Err(Error::refused(
                "a review is of a workspace, and there is none",
                "--workspace .",
            ));
        }
        let now = SystemTime::now();
        Ok(Self {
            created: now,
            policy: (policy.to_toml().map_err(std::io::Error::other)).doing("write the policy")?,
            policy_file: policy.file.clone(),
            explain: policy.explain,
            backend: policy.backend,
            directory: std::env::current_dir().unwrap_or("/".into()),
            search_path: std::env::var("PATH").unwrap_or_default(),
            grants,
            project,
            copied: is_under_review.then_some(now),
            layers: None,
            allowance: 0,
        })
    }

    pub fn policy(&self) -> Result<Policy> {
        let read = Policy::from_toml(&self.policy, &|written| Ok(written.into()));
        Ok(Policy {
            backend: self.backend,
            file: self.policy_file.clone(),
            explain: self.explain,
            ..read
                .map_err(std::io::Error::other)
                .doing("read the stored policy")?
        })
    }

    /// Another run could have put a link in the place of a folder above one.
    pub fn check_grants(&self) -> Result<()> {
        for (named, real) in &self.grants {
            let now = named
                .canonicalize()
                .doing(format_args!("reach the grant {}", named.display()))?;
            if now != *real {
                let [named, real, now] = [named, real, &now].map(|it| it.to_string_lossy());
                let problem =
                    format!("{named} led to {real} when it was granted, and now leads to {now}");
                return Err(Error::refused(
                    problem,
                    format!("put {} back, or remove the sandbox", shell_word(&real)),
                ));
            }
        }
        Ok(())
    }
}
