//! Where a template lives. It is shown a sandbox's files and environment, so its imports find what a
//! job's would, and it holds no capability on the host.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use fumehood_guard as guard;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::{Plan, seccomp};
use fumehood_policy::Control;
use fumehood_sys::channel::{self, End, Fd};
use fumehood_sys::early::Entered;
use fumehood_sys::signal::Signals;
use fumehood_sys::{files, folders};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet};

use super::in_namespaces::{self, InNamespaces};
use super::template::Template;
use super::under_landlock::{self, MonitorEnd, ToMonitor, UnderLandlock};
use crate::backend::{self, Backend, orphans};
use crate::identity::{Identity, Ids};
use crate::init::layers::Layers;
use crate::init::privileges::{self, Remainder};
use crate::init::{namespaces, root};
use crate::scratch;
use crate::sources::Trees;

const PROCESSES: Control = Control::Processes;
const FILES: Control = Control::Filesystem;

pub trait Confinement {
    /// Those that the template is forked into.
    fn namespaces(&self) -> i32 {
        0
    }

    /// Those that [`Self::move_in`] needs.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// For the monitor to call, before the template moves in.
    fn admit(&mut self, template: Pid) -> Result<(), Refusal>;

    /// For the template to call, before it executes Python.
    fn move_in(&mut self, plan: &Plan) -> Result<(), Refusal>;

    /// Who the monitor must be to look into the template.
    fn owner(&self) -> Ids {
        Ids::of_this_process()
    }

    fn template(&self, buffer: u64, requests: Fd) -> io::Result<Template>;

    /// Readable when the monitor is to call [`Self::attend`].
    fn watched(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Returns whether the template is still of use.
    fn attend(&self) -> bool {
        true
    }
}

fn install(filter: &[seccomp::Instruction]) -> Result<(), Refusal> {
    fumehood_sys::seccomp::install(filter).step(Control::Syscalls, "install its filter")
}

/// Namespaces with no network. In its own user namespace the template keeps the one capability that
/// lets a fork enter a sandbox, and its filter refuses the other uses of that.
pub struct Namespaces {
    identity: Identity,
    trees: Trees,
    user_namespace: Option<Fd>,
}

impl Namespaces {
    pub fn prepare(plan: &Plan) -> Result<Self, Refusal> {
        let (identity, trees) =
            backend::Namespaces::default().choose_identity(plan, &mut Vec::new())?;
        Ok(Self {
            identity,
            trees,
            user_namespace: None,
        })
    }
}

impl Confinement for Namespaces {
    fn namespaces(&self) -> i32 {
        libc::CLONE_NEWUSER
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.trees.values().map(AsFd::as_fd).collect()
    }

    fn admit(&mut self, template: Pid) -> Result<(), Refusal> {
        self.trees.clear();
        self.identity.write_unchanging_maps(template)?;
        let opened = files::open(CWD, format!("/proc/{template}/ns/user"), OFlags::RDONLY);
        let opened = Fd(opened.step(PROCESSES, "open its user namespace")?);
        // From there a subordinate uid's entries in /proc can be read.
        in_namespaces::enter(self.user_namespace.insert(opened))
    }

    fn move_in(&mut self, plan: &Plan) -> Result<(), Refusal> {
        let secure = |bits| {
            rustix::thread::set_capabilities_secure_bits(bits).step(PROCESSES, "keep capabilities")
        };
        secure(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        let entered = Entered::new_namespaces();
        namespaces::leave_the_hosts_mounts(entered)?;
        (entered.network).step(Control::Network, "create a network namespace")?;
        let trees = root::open_trees(&plan.view, std::mem::take(&mut self.trees))?;
        let as_on_the_host = Identity {
            inside: self.identity.host,
            ..self.identity
        };
        root::build(
            plan,
            &as_on_the_host,
            root::Stores::default(),
            || Ok(trees),
            drop,
        )?;
        secure(CapabilitiesSecureBits::empty())?;
        let dropped = privileges::drop(Remainder {
            capabilities: CapabilitySet::SYS_ADMIN,
            ..Remainder::NOTHING
        })?;
        dropped.bounding_set.and(dropped.rest)?;
        install(&seccomp::for_template())
    }

    fn template(&self, buffer: u64, requests: Fd) -> io::Result<Template> {
        let user_namespace = self
            .user_namespace
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?;
        Ok(Template::InNamespaces(InNamespaces {
            buffer,
            requests,
            user_namespace: Fd::copy_of(user_namespace)?,
        }))
    }
}

/// A folder on the host, which holds the template's scratch and those of its jobs. A fork's parent goes
/// on to be a guard, so the template has a guard's Landlock layer and filter.
pub struct Folder {
    path: PathBuf,
    scratch: PathBuf,
    shown: u64,
    identity: Identity,
    executable: Fd,
    supervisors: End<(), ToMonitor>,
    their_end: MonitorEnd,
    template: Option<Pid>,
}

impl Folder {
    pub fn prepare(plan: &mut Plan) -> Result<Self, Refusal> {
        let (identity, path) = (
            Identity::choose_on_host(&plan.policy, &plan.view),
            plan.view.scratch.clone(),
        );
        plan.renew_scratch_in(&path)?;
        orphans::adopt().step(PROCESSES, "adopt the jobs' orphans")?;
        let executable = files::open(CWD, "/proc/self/exe", OFlags::PATH);
        let (supervisors, their_end) = channel::pair().step(PROCESSES, "make a channel")?;
        let executable = Fd(executable.step(PROCESSES, "open fumehood's executable")?);
        let creating = format!("create {}", path.display());
        scratch::create(&path).step(FILES, &creating)?;
        let folder = Self {
            path,
            scratch: plan.view.scratch.clone(),
            shown: under_landlock::digest_of_shown(plan),
            identity,
            executable,
            supervisors,
            their_end,
            template: None,
        };
        // The jobs' uid can pass through it, but only this one can list or change it.
        rustix::fs::chmod(&folder.path, Mode::from(0o711)).step(FILES, &creating)?;
        under_landlock::prepare_scratch(plan, identity.host)?;
        Ok(folder)
    }

    /// A child that is not the template or an init. Those lead their sessions, and have one filter
    /// more than the monitor, where a job's processes have two.
    fn kill_orphans(&self) {
        let of_template = orphans::filter_count("self").map(|count| count + 1);
        let leads = |pid| {
            Pid::from_raw(pid).is_some_and(|pid| rustix::process::getsid(Some(pid)) == Ok(pid))
        };
        let _ = orphans::kill(|pid| {
            Pid::from_raw(pid) != self.template
                && (!leads(pid) || orphans::filter_count(pid) > of_template)
        });
    }
}

impl Confinement for Folder {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.executable.as_fd()]
    }

    fn admit(&mut self, template: Pid) -> Result<(), Refusal> {
        self.template = Some(template);
        Ok(())
    }

    fn move_in(&mut self, plan: &Plan) -> Result<(), Refusal> {
        let (layers, opens_memory) = (Layers::of(plan)?, under_landlock::guard_opens_memory()?);
        let folder = files::open_without_links(CWD, &self.path).step(FILES, "open its folder")?;
        let dropped = privileges::drop(Remainder {
            identity: Some(&self.identity),
            ..Remainder::NOTHING
        })?;
        dropped.rest?;
        let layers = layers.with_own(folder, None, opens_memory)?;
        layers
            .with_program(self.executable.as_fd())?
            .restrict_to_the_grants()?;
        scratch::furnish(plan)?;
        rustix::process::chdir(&plan.directory).step(FILES, "enter its working folder")?;
        install(&guard::own_filter())
    }

    fn owner(&self) -> Ids {
        self.identity.host
    }

    fn template(&self, buffer: u64, requests: Fd) -> io::Result<Template> {
        Ok(Template::UnderLandlock(UnderLandlock {
            buffer,
            requests,
            identity: self.identity,
            scratch: self.scratch.clone(),
            shown: self.shown,
            executable: Fd::copy_of(&self.executable)?,
            monitor: self.their_end.try_clone()?,
        }))
    }

    fn watched(&self) -> Option<BorrowedFd<'_>> {
        Some(self.supervisors.as_fd())
    }

    fn attend(&self) -> bool {
        let asked = self.supervisors.receive();
        self.kill_orphans();
        !matches!(asked, Ok(Some(ToMonitor::Retire)))
    }
}

/// Waits for the inits that the template has left, since their orphans and their scratches are here.
impl Drop for Folder {
    fn drop(&mut self) {
        self.template = None;
        if let Ok(children) = Signals::take(&[Signal::CHILD]) {
            loop {
                while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
                self.kill_orphans();
                let watched = [Some(children.as_fd()), self.watched()];
                match orphans::may_exist().then(|| files::wait_readable(watched, None)) {
                    Some(Ok([_, true])) => _ = self.attend(),
                    Some(Ok(_)) => drop(children.next()),
                    _ => break,
                }
            }
        }
        // A supervisor may be removing its own part.
        let _ = (0..3).find(|_| folders::remove(&self.path).is_ok());
    }
}
