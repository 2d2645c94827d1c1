//! Runs the gate beside a sandbox whose policy has network. It parses what the sandbox and the
//! network send, so it is a process of its own, which can do little but that.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use fumehood_gate::{FromGate, Interception, StartError, ToGate};
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::{Plan, seccomp};
use fumehood_policy::{
    Control, ControlReport, Denial, HostRule, Network, Remedy, State, Traffic, shell_word,
};
use fumehood_sys::channel::{self, End};
use fumehood_sys::process::{self, Child, Forked};
use fumehood_sys::seccomp::Probe;
use fumehood_sys::{self as sys, files, startup};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{DumpableBehavior, Resource, Signal};
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::identity::NOBODY;
use crate::init::privileges::{self, Held, Remainder};
use crate::init::{landlock, stdio};

const NETWORK: Control = Control::Network;
/// How long the gate may take to answer, beyond any grace.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_MEMORY_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
enum Progress {
    /// The certificate of the sandbox's own authority, if the gate reads any requests.
    Authority(Vec<u8>),
    Serving(ControlReport),
}

type Started = Result<Progress, Refusal>;

/// Dropping it closes every connection.
pub struct Gate {
    process: Child,
    started: End<(), Started>,
    /// `None` once the gate has ended, which leaves the network closed.
    channel: Option<End<ToGate, FromGate>>,
    /// All that it had carried at its last report.
    pub traffic: Vec<Traffic>,
    /// That of a sandbox which can be widened as it runs.
    name: Option<String>,
}

impl Gate {
    /// Returns at once. `link` leads to init.
    pub fn start(plan: &Plan, backend: &dyn Backend, link: OwnedFd) -> Result<Self, Refusal> {
        let (started, tell_started) = channel::pair().step(NETWORK, "make a channel")?;
        let (channel, its_end) = channel::pair().step(NETWORK, "make a channel")?;
        let main = move |forked: Forked| {
            let closed =
                forked.close_all_but(&[tell_started.as_fd(), its_end.as_fd(), link.as_fd()]);
            let serve = || {
                closed.step(NETWORK, "close inherited descriptors")?;
                // Before the secrets are read.
                rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
                    .step(NETWORK, "close the gate's memory")?;
                let interception = Interception::new(&plan.network, &plan.authorities.trusted)
                    .map_err(|problem| Refusal::request(problem).fix("set that variable outside the sandbox, or name a file with --secret-file"))?;
                if let Some(interception) = &interception {
                    let _ =
                        tell_started.send(&Ok(Progress::Authority(interception.authority.clone())));
                }
                let gate =
                    fumehood_gate::Gate::new(&plan.network, interception, backend.gate_publishes())
                        .map_err(refusal_of)?;
                let report = describe(&plan.network, gate.proxy(), &confine()?);
                // A copy, so that init cannot find the link closed before a refusal has been sent.
                let inside = link
                    .try_clone()
                    .and_then(|link| backend.sockets_for_gate(link))
                    .step(NETWORK, "start the gate")?;
                let served = gate.serve(inside, its_end, || {
                    drop(tell_started.send(&Ok(Progress::Serving(report))))
                });
                served.step(NETWORK, "start the gate")
            };
            serve().map_or_else(
                |refusal| tell_started.send(&Err(refusal)).map_or(125, |()| 1),
                |()| 0,
            )
        };
        Ok(Self {
            process: process::fork(0, None, main).step(NETWORK, "start the gate")?,
            started,
            channel: Some(channel),
            traffic: Vec::new(),
            name: (plan.storage.as_ref().filter(|_| plan.network.may_widen))
                .map(|it| it.name.clone()),
        })
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    pub fn has_answered(&self) -> bool {
        files::is_readable(&self.started)
    }

    fn await_progress(&self) -> Started {
        let started = self.started.receive().step(NETWORK, "hear from the gate")?;
        started.unwrap_or_else(|| Err(Refusal::of(NETWORK, "the gate died as it started")))
    }

    /// Call it first, if the gate reads any requests.
    pub fn await_authority(&self) -> Result<Vec<u8>, Refusal> {
        match self.await_progress()? {
            Progress::Authority(certificate) => Ok(certificate),
            Progress::Serving(_) => Err(Refusal::of(NETWORK, "the gate has made no authority")),
        }
    }

    /// Unless it has answered, call this only if init has prepared for a gate.
    pub fn await_start(&self) -> Result<ControlReport, Refusal> {
        match self.await_progress()? {
            Progress::Serving(report) => Ok(report),
            Progress::Authority(_) => Err(Refusal::of(NETWORK, "the gate has not started")),
        }
    }

    /// Returns whether the gate has taken them.
    pub fn allow(&mut self, rules: Vec<HostRule>, on_denial: &mut dyn FnMut(Denial)) -> bool {
        self.channel
            .take_if(|channel| channel.send(&ToGate::Allow(rules)).is_err());
        self.report(Duration::ZERO, on_denial);
        self.channel.is_some()
    }

    pub fn watched(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(AsFd::as_fd)
    }

    /// Takes one message, and returns whether more may come before a report.
    pub fn receive(&mut self, on_denial: &mut dyn FnMut(Denial)) -> bool {
        match self.channel.as_ref().map(End::receive) {
            Some(Ok(Some(FromGate::Denied(mut denial, remedy)))) => {
                // The gate reads hostile bytes, so it may propose no change but to the network.
                denial.remedy =
                    remedy.filter(|it| matches!(it, Remedy::AllowHost(_) | Remedy::HostPort(_)));
                if let (Some(name), Some(Remedy::AllowHost(host))) = (&self.name, &denial.remedy) {
                    denial.fix =
                        format!("fumehood allow {} {}", shell_word(name), shell_word(host));
                }
                on_denial(denial);
                return true;
            }
            Some(Ok(Some(FromGate::Traffic(traffic)))) => self.traffic = traffic,
            _ => self.channel = None,
        }
        false
    }

    /// Brings `traffic` up to date, after every denial so far.
    pub fn report(&mut self, grace: Duration, on_denial: &mut dyn FnMut(Denial)) {
        self.channel
            .take_if(|channel| channel.send(&ToGate::Report { grace }).is_err());
        while let Some(watched) = self.watched() {
            if !files::wait_readable([Some(watched)], Some(grace + PATIENCE))
                .is_ok_and(|[ready]| ready)
            {
                self.channel = None;
            } else if !self.receive(on_denial) {
                return;
            }
        }
    }
}

/// Tells other gates that a sandbox serves its published ports. Without namespaces it goes on serving
/// them if its own gate dies, so keep these until its tree has ended.
pub fn mark_published(network: &Network) -> Result<Vec<OwnedFd>, Refusal> {
    let ports = network.publish.iter().map(|it| it.host.get());
    let mark =
        |port| fumehood_gate::mark(port).map_err(|it| refusal_of(StartError::Publish(port, it)));
    ports.map(mark).collect()
}

fn refusal_of(error: StartError) -> Refusal {
    match error {
        StartError::Other(error) => {
            Refusal::of(NETWORK, format!("could not start the gate: {error}"))
        }
        StartError::Proxy(fault) => Refusal::request(format!("HTTPS_PROXY {fault}"))
            .fix("set it to http://[USER:PASSWORD@]HOST:PORT, or unset it"),
        StartError::Publish(port, error) => {
            Refusal::request(format!("cannot publish port {port}: {error}"))
                .fix("choose a free port above 1023")
        }
    }
}

/// Returns the evidence.
fn confine() -> Result<String, Refusal> {
    sys::net::resolve_without_plugins();
    stdio::detach(false)?;
    startup::erase_arguments_and_environment().step(NETWORK, "erase the gate's environment")?;
    // The resolver's settings may be a link to a file that is replaced whenever the network changes.
    let settings = Path::new("/etc/resolv.conf")
        .canonicalize()
        .unwrap_or_default();
    let folders = [
        Path::new("/etc"),
        settings
            .parent()
            .filter(|it| it.parent().is_some())
            .unwrap_or(Path::new("/etc")),
    ];
    // Its effective uid stays. As the owner of the sandbox's namespace, it may bind any port there.
    process::set_file_ids(NOBODY, NOBODY);
    privileges::drop(Remainder::NOTHING)?.rest?;
    let held = Held::read()?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step(NETWORK, "close the gate's memory")?;
    rustix::thread::set_name(c"fumehood-gate").step(NETWORK, "name the gate")?;
    // Even a gate that is stuck ends with the supervisor.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step(NETWORK, "tie the gate to the supervisor")?;
    // No limit of the sandbox counts its buffers. If it runs out, it ends, and the network is closed.
    privileges::lower(NETWORK, Resource::Data, MAX_MEMORY_BYTES)?;
    let has_landlock = landlock::allow_only_reading(&folders)?;
    sys::seccomp::install(&seccomp::for_gate()).step(NETWORK, "install the gate's filter")?;
    let is_filtered = sys::seccomp::probe(Probe::Signature)
        == Some(Probe::Signature.when_filtered())
        && rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None).is_err();
    confirm(NETWORK, is_filtered, "the gate's filter let a call through")?;
    privileges::confirm_none(held, None, false)?;
    let files = if has_landlock {
        ", Landlock refused it the host's root"
    } else {
        ""
    };
    Ok(format!(
        "the gate holds no capability{files}, and its filter refused it a Unix socket"
    ))
}

fn describe(network: &Network, proxy: Option<String>, confinement: &str) -> ControlReport {
    let mut evidence = confinement.to_owned();
    let open = if network.open {
        "every public host, and "
    } else {
        ""
    };
    evidence += &format!(
        "; it has {open}{} allowed, {} denied, {} host ports and {} published",
        network.allow.len(),
        network.deny.len(),
        network.host_ports.len(),
        network.publish.len(),
    );
    if network.intercepted().next().is_some() {
        evidence += &format!(
            "; it holds {} secrets and {} URL rules, and ends TLS for their hosts",
            network.secrets.len(),
            network.urls.len()
        );
    }
    evidence.extend(proxy.map(|proxy| format!("; it uses the proxy at {proxy}")));
    ControlReport::new(State::Enforced, "a confined gate outside it", evidence)
}
