//! Makes sandboxes for jobs, ahead of them where it can.

use std::io;
use std::os::unix::fs::MetadataExt;

use fumehood_jail::Setup;
use fumehood_plan::{Program, Purpose};
use fumehood_policy::{Limits, Policy};
use fumehood_runtime::spawner::Spawner;

use super::ceilings::Ceilings;
use super::languages::Languages;
use super::pool::{Made, Pool, Shape};
use super::warm::{Lease, Templates};

/// The one language that has a template.
pub(super) const PYTHON: &str = "python";

/// The sandboxes of one policy: those that wait for a job, and the means to make more.
pub struct Sandboxes {
    pub policy: Policy,
    pub ceilings: Ceilings,
    pub languages: Languages,
    pub pool: Pool,
    pub spawner: Spawner,
    pub templates: Templates,
    pub parent_cgroup: Option<std::path::PathBuf>,
}

impl Sandboxes {
    pub(super) fn shape(&self, limits: Limits, program: Option<&str>, is_warm: bool) -> Shape {
        let granted = self.policy.read.iter().chain(&self.policy.write);
        Shape {
            limits: Limits {
                timeout: None,
                ..limits
            },
            program: program.map(Into::into),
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

    /// With a lease it is warm.
    pub(super) fn make(
        &self,
        policy: Policy,
        shape: &Shape,
        lease: Option<Lease>,
    ) -> io::Result<Made> {
        let template = lease
            .as_ref()
            .map(|lease| lease.template.handle.try_clone());
        let purpose = lease.as_ref().map_or(Purpose::Job, |_| Purpose::WarmJob);
        let program = (shape.program.as_ref()).map(|it| Program::Command(it.into()));
        let sandbox = self.spawner.make(Setup {
            parent_cgroup: self.parent_cgroup.clone(),
            template: template.transpose()?,
            ..Setup::new(policy, program, purpose)
        })?;
        Ok(Made { sandbox, lease })
    }

    /// For a job that is waiting, which comes before any sandbox that was made ahead.
    pub(super) fn lease(&self) -> Option<Lease> {
        // Another job may take the one that was freed.
        const TRIES: usize = 4;
        self.templates.lease().or_else(|| {
            (0..TRIES).find_map(|_| {
                drop(self.pool.take_a_holder());
                self.templates.lease()
            })
        })
    }

    /// Returns any sandbox that had to make room.
    pub(super) fn make_ahead(&self, shape: Shape) -> Option<Made> {
        self.pool.is_kept().then_some(())?;
        let lease = if shape.is_warm {
            Some(self.templates.lease()?)
        } else {
            None
        };
        let made = self.make(self.policy_for(&shape), &shape, lease).ok()?;
        self.pool.add(shape, made)
    }
}
