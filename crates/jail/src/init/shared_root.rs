//! A read-only root that is built and confirmed once, and to which each init adds its own mounts.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fumehood_plan::Plan;
use fumehood_plan::mounts::{self, Mount, Parts, Source};
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_policy::{Control, ControlReport};
use fumehood_sys::files;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::UnmountFlags;

use super::{lockdown, overlay, privileges, root, root_evidence};
use crate::identity::Identity;
use crate::sources::Trees;

const FILES: Control = Control::Filesystem;
const PROC: &str = "/proc";

pub struct SharedRoot<'a> {
    fresh: Vec<Mount<'a>>,
    device: u64,
    report: ControlReport,
    /// Its sandboxes share a user namespace too.
    pub restrained: Result<(), Refusal>,
}

impl<'a> SharedRoot<'a> {
    /// Moves this process into it, and gives this thread the command's ids.
    pub fn build(plan: &'a Plan, identity: &Identity, trees: Trees) -> Result<Self, Refusal> {
        let Parts { shared, fresh } = mounts::split(plan, identity.inside.uid, identity.inside.gid)
            .ok_or_else(|| Refusal::of(FILES, "this root cannot be shared"))?;
        let stores = root::Stores::default();
        let mut report = root::build_from(&shared, plan, identity, stores, || Ok(trees), drop)?;
        report.evidence +=
            "; that was read once, and this sandbox's copy of the root again reads as read-only";
        Ok(Self {
            fresh,
            device: root_evidence::examine(Path::new("/"))?.dev(),
            report,
            restrained: lockdown::restrain_user_namespace(identity),
        })
    }

    /// Call it in a copy of its mount namespace. Also returns the host's /proc, which is now detached.
    pub fn finish(
        &self,
        plan: &Plan,
        identity: &Identity,
    ) -> Result<(ControlReport, OwnedFd), Refusal> {
        privileges::assume(identity)?;
        let hosts_proc = files::open(CWD, PROC, OFlags::PATH).step(FILES, "open /proc")?;
        let umask = rustix::process::umask(Mode::empty());
        for (number, mount) in self.fresh.iter().enumerate() {
            if let Source::Proc = mount.source {
                (self.replace_proc(identity)).step(Control::Processes, "mount /proc")?;
            } else {
                root::create_target(mount, number)?;
                root::mount_own(mount, identity)?;
            }
        }
        rustix::process::umask(umask);
        let top = files::open(CWD, "/..", OFlags::PATH).step(FILES, "open the root")?;
        let is_same = rustix::fs::fstat(&top).is_ok_and(|it| it.st_dev == self.device);
        confirm(FILES, is_same, "the root is not the one that was built")?;
        confirm(
            FILES,
            root_evidence::is_read_only(top)?,
            "the root is writable",
        )?;
        // A file that the host replaces loses what was mounted over it.
        root_evidence::confirm_blanks(&plan.view, self.device)?;
        root::enter_directory(plan)?;
        Ok((self.report.clone(), hosts_proc))
    }

    fn replace_proc(&self, identity: &Identity) -> io::Result<()> {
        let own = root::new_proc(identity)?;
        rustix::mount::unmount(PROC, UnmountFlags::DETACH)?;
        let place = files::open_without_links(CWD, PROC)?;
        if rustix::fs::fstat(&place)?.st_dev != self.device {
            return Err(io::Error::other("the host's is still there"));
        }
        overlay::attach(&own, &place)
    }
}
