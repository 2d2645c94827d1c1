//! The way to a running template.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use fumehood_plan::refusal::{Refusal, Step};
use fumehood_policy::Control;
use fumehood_sys::channel::Fd;
use serde::{Deserialize, Serialize};

use super::in_namespaces::InNamespaces;
use super::under_landlock::UnderLandlock;
use crate::backend::{Backend, Namespaces, Zygote};

#[derive(Debug, Serialize, Deserialize)]
pub enum Template {
    InNamespaces(InNamespaces),
    UnderLandlock(UnderLandlock),
}

impl Template {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(match self {
            Self::InNamespaces(template) => Self::InNamespaces(InNamespaces {
                buffer: template.buffer,
                requests: Fd::copy_of(&template.requests)?,
                user_namespace: Fd::copy_of(&template.user_namespace)?,
            }),
            Self::UnderLandlock(template) => Self::UnderLandlock(template.try_clone()?),
        })
    }

    /// With no capability, a fork has its template's uid. If that is to be a job's own, the template can
    /// serve only one sandbox at a time.
    pub fn is_for_one_at_a_time(&self) -> bool {
        matches!(self, Self::UnderLandlock(template) if template.identity.is_exclusive())
    }

    /// The same for each copy of one, and for no other while a copy is open.
    pub(crate) fn id(&self) -> Option<u64> {
        Some(rustix::fs::fstat(self.descriptors().first()?).ok()?.st_ino)
    }

    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::InNamespaces(it) => vec![it.requests.as_fd(), it.user_namespace.as_fd()],
            Self::UnderLandlock(it) => vec![
                it.requests.as_fd(),
                it.executable.as_fd(),
                it.monitor.as_fd(),
            ],
        }
    }

    pub(crate) fn in_namespaces(&self) -> Option<&InNamespaces> {
        match self {
            Self::InNamespaces(template) => Some(template),
            Self::UnderLandlock(_) => None,
        }
    }

    pub(crate) fn backend(&self, zygote: Option<Rc<Zygote>>) -> Result<Box<dyn Backend>, Refusal> {
        Ok(match self {
            Self::InNamespaces(_) => Box::new(Namespaces::with(zygote)),
            Self::UnderLandlock(template) => Box::new(
                template
                    .try_clone()
                    .step(Control::Processes, "copy descriptors")?,
            ),
        })
    }
}
