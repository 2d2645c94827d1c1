//! Makes sandboxes for jobs, ahead of them where it can.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use fumehood_jail::Setup;
use fumehood_plan::{Program, Purpose};
use fumehood_policy::{Limits, Policy};
use fumehood_runtime::handle::Sandbox;
use fumehood_runtime::spawner::Spawner;

use super::languages::Languages;
use super::pool::{Pool, Shape};

use super::warm::Warm;

/// The one language that has a template.
pub(super) const PYTHON: &str = "python";

/// The sandboxes of one policy: those that wait for a job, and the means to make more.
pub struct Sandboxes {
    pub policy: Policy,
    pub languages: Languages,
    pub pool: Pool,
    pub spawner: Spawner,
    pub warm: Arc<Warm>,
    pub parent_cgroup: Option<std::path::PathBuf>,
}

impl Sandboxes {
    pub(super) fn shape(&self, limits: Limits, program: &str, is_warm: bool) -> Shape {
        let granted = self.policy.read.iter().chain(&self.policy.write);
        Shape {
            limits: Limits {
                timeout: None,
                ..limits
            },
            program: program.into(),
            is_warm,
            grants: granted
                .map(|path| path.metadata().ok().map(|it| (it.dev(), it.ino())))
                .collect(),
        }
    }

    pub(super) fn policy_for(&self, shape: &Shape) -> Policy {
        Policy {
            limits: shape.limits,
            ..self.policy.clone()
        }
    }

    pub(super) fn make(&self, policy: Policy, shape: &Shape, is_warm: bool) -> io::Result<Sandbox> {
        let template = || {
            self.warm
                .template()
                .ok_or(io::ErrorKind::NotFound)?
                .handle
                .try_clone()
        };
        let purpose = if is_warm {
            Purpose::WarmJob
        } else {
            Purpose::Job
        };
        self.spawner.make(Setup {
            parent_cgroup: self.parent_cgroup.clone(),
            template: is_warm.then(template).transpose()?,
            ..Setup::new(
                policy,
                Some(Program::Command(shape.program.clone().into())),
                purpose,
            )
        })
    }

    /// Returns any sandbox that had to make room.
    pub(super) fn make_ahead(&self, shape: Shape) -> Option<Sandbox> {
        let sandbox = self
            .pool
            .is_kept()
            .then(|| self.make(self.policy_for(&shape), &shape, shape.is_warm))?;
        self.pool.add(shape, sandbox.ok()?)
    }
}
