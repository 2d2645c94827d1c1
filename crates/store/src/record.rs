//! All that a sandbox is started from, the first time and every later one.

use std::collections::BTreeMap;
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
    /// If `fumehood agent` made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    /// The digest of the image that it was made on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    /// Its profile's.
    pub name: String,
    /// Where `PATH` led to its program, which is shown even if it belongs to no toolchain.
    pub program: PathBuf,
    /// The grants that its profile added.
    pub instructions: Vec<PathBuf>,
    /// Files for its home, by their paths from there.
    pub seeds: BTreeMap<PathBuf, String>,
    /// By a key's name, a salted digest of the URL that was set for it.
    #[serde(default)]
    pub base_urls: BTreeMap<String, String>,
    /// By a key's name, the variable that holds such a URL.
    #[serde(default)]
    pub url_variables: BTreeMap<String, String>,
}

/// Returns the policy as a file, and each granted path with where it leads.
fn settle(policy: &Policy) -> Result<(String, Vec<(PathBuf, PathBuf)>)> {
    let mut policy = policy.clone();
    let mut grants = Vec::new();
    for path in (policy.read.iter_mut().chain(&mut policy.write)).chain(&mut policy.workspace) {
        *path = std::path::absolute(&*path).doing("find the current folder")?;
        grants.push((path.clone(), real(path)?));
    }
    for file in policy.network.secret_files.values_mut() {
        *file = std::path::absolute(&*file).doing("find the current folder")?;
    }
    if policy.scan != ScanMode::Off {
        let problem = "the scanner reads the host's files, which a stored sandbox does not run";
        return Err(Error::refused(
            problem,
            "drop the scan, or run `fumehood scan` first",
        ));
    }
    let text = (policy.to_toml().map_err(std::io::Error::other)).doing("write the policy")?;
    Ok((text, grants))
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize()
        .doing(format_args!("reach {}", path.display()))
}

impl Record {
    pub fn new(policy: &Policy, is_under_review: bool) -> Result<Self> {
        let (text, grants) = settle(policy)?;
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
            policy: text,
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
            agent: None,
            image: policy.unpacked().map(|it| it.digest.clone()),
        })
    }

    /// A grant that stays keeps the path that it first led to, so a later check still notices a change.
    pub fn set_policy(&mut self, policy: &Policy) -> Result<()> {
        let (text, mut grants) = settle(policy)?;
        for (named, real) in &mut grants {
            let earlier = self.grants.iter().find(|(it, _)| it == named);
            earlier
                .into_iter()
                .for_each(|(_, first)| real.clone_from(first));
        }
        (self.policy, self.grants) = (text, grants);
        self.policy_file.clone_from(&policy.file);
        Ok(())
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
            let now = match named.canonicalize() {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    let problem = format!("the grant {} is no longer there", named.display());
                    return Err(Error::refused(
                        problem,
                        "if you have moved it, move it back",
                    ));
                }
                now => now.doing(format_args!("reach the grant {}", named.display()))?,
            };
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
