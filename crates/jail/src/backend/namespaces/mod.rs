//! Walls of namespaces and mounts, as the supervisor sees them.
//!
//! The namespaces are made while the policy is resolved, unless a [`Zygote`] has a root ready.

mod init;
mod zygote;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use fumehood_gate::Inside;
use fumehood_plan::refusal::{Finding, Refusal, Step};
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::Control;
use fumehood_sys::early::Early;
use rustix::process::Pid;

use super::interface::{Backend, InitHandle};
use super::orphans;
use crate::cgroup::Cgroups;
use crate::findings::offer_waiver;
use crate::identity::{Identity, Ids, Kind};
use crate::init::{Inheritance, namespaces};
use crate::limits::Sampler;
use crate::protocol::{Ready, SupervisorEnd};
use crate::sources::{self, Trees};
pub use zygote::Zygote;

const PROCESSES: Control = Control::Processes;

#[derive(Default)]
pub struct Namespaces {
    early: Option<io::Result<Early>>,
    zygote: Option<Rc<Zygote>>,
}

impl Namespaces {
    pub fn with(zygote: Option<Rc<Zygote>>) -> Self {
        Self {
            zygote,
            ..Self::default()
        }
    }
}

impl Backend for Namespaces {
    fn begin(&mut self) {
        self.early = self.zygote.is_none().then(Early::start);
    }

    fn may_abandon_init(&self, plan: &Plan) -> bool {
        // A guard's thread would stay behind in the cgroups.
        plan.purpose == Purpose::Run && !plan.traps.any() && orphans::are_sure_to_be_reaped()
    }

    fn choose_identity(
        &self,
        plan: &Plan,
        findings: &mut Vec<Finding>,
    ) -> Result<(Identity, Trees), Refusal> {
        if let Some(identity) = self.zygote.as_ref().and_then(|it| it.identity()) {
            return Ok((identity, Trees::new()));
        }
        let identity = Identity::choose(plan);
        if identity.kind != Kind::Dedicated {
            return Ok((identity, Trees::new()));
        }
        match sources::open_as_root(&plan.view, &identity) {
            Ok(mut trees) => {
                // Each start has another uid, so the files are stored as root's.
                let stores = plan.storage.iter().map(|it| &it.store);
                let mut stores = stores
                    .chain(plan.policy.unpacked().map(|it| &it.folder))
                    .peekable();
                let idmap = stores
                    .peek()
                    .map(|_| identity.idmap_for(Ids::of_this_process()));
                let doing = "make an id-mapped mount of the store or the image cache";
                let idmap = idmap
                    .transpose()
                    .step(Control::Identity, doing)
                    .map_err(Refusal::blocked)?;
                for store in stores {
                    let tree = sources::open_store(store, idmap.as_ref().map(AsFd::as_fd));
                    trees.insert(
                        store.clone(),
                        tree.step(Control::Identity, doing)
                            .map_err(Refusal::blocked)?,
                    );
                }
                Ok((identity, trees))
            }
            Err(unmappable)
                if plan.policy.waive.contains(&Control::Identity)
                    && plan.storage.is_none()
                    && plan.policy.rootfs.is_none() =>
            {
                findings.push((Control::Identity, Err(unmappable.refusal)));
                Ok((
                    Identity {
                        inside: identity.inside,
                        ..Identity::other(Kind::GrantOwner, unmappable.owner)
                    },
                    Trees::new(),
                ))
            }
            Err(unmappable) => Err(offer_waiver(Control::Identity, unmappable.refusal)),
        }
    }

    fn start_init(
        &mut self,
        inheritance: Inheritance<'_>,
        _: &SupervisorEnd,
        cgroups: &mut Cgroups,
    ) -> Result<Box<dyn InitHandle>, Refusal> {
        if let Some(zygote) = &self.zygote {
            return Ok(Box::new(zygote.fork(inheritance, cgroups.birthplace())?));
        }
        let (identity, outside) = (
            inheritance.identity,
            namespaces::Identities::of_this_process()?,
        );
        let main = move |forked, entered| {
            crate::init::main(Some(forked), inheritance, |init, trees| {
                init::in_a_new_root(init, &outside, entered, trees)
            })
        };
        let early = self.early.take().unwrap_or_else(Early::start);
        let early = early
            .step(PROCESSES, "create a user namespace")
            .map_err(blame_the_host)?;
        identity
            .write_maps(early.pid())
            .map_err(|refusal| match identity.kind {
                Kind::Subordinate => refusal,
                _ => namespaces::blame_apparmor(refusal).blocked(),
            })?;
        let init = early.fork(libc::CLONE_NEWPID, cgroups.birthplace(), main);
        let init = init
            .step(PROCESSES, "create a pid namespace")
            .map_err(blame_the_host)?;
        Ok(Box::new(init))
    }

    fn gate_publishes(&self) -> bool {
        true
    }

    fn sockets_for_gate(&self, link: OwnedFd) -> io::Result<Inside> {
        fumehood_gate::namespace::take_sockets(link)
    }

    fn sampler(
        &self,
        _: &Plan,
        _: &Identity,
        _: Pid,
        _: &Cgroups,
        ready: &mut Ready,
    ) -> Result<Sampler, Refusal> {
        let own = ready.proc.take().zip(ready.scratch.take());
        let (proc, scratch) =
            own.ok_or_else(|| Refusal::of(PROCESSES, "init's descriptors did not arrive"))?;
        Sampler::in_namespaces(proc.0, scratch.0).step(PROCESSES, "open /proc")
    }
}

fn blame_the_host(refusal: Refusal) -> Refusal {
    refusal.blocked().fix("allow user namespaces: see the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, the seccomp profile of any container around fumehood, and on Ubuntu the AppArmor profile that `fumehood doctor` describes; or use --backend landlock")
}
