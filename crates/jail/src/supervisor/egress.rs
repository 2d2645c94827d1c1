//! Runs the gate beside a sandbox whose policy has network.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fumehood_egress::{Gate, Inside, StartError};
use fumehood_policy::{Backend, Control, ControlReport, Network, Outcome, Receipt, State};

use super::denials::Denials;
use crate::plan::{Job, Plan};
use crate::refusal::{Finding, Refusal, Step};
use crate::sys::net;

/// How long a slow server may take over what the command sent just before it exited.
const SENDING_GRACE: Duration = Duration::from_secs(5);

pub struct Egress {
    gate: Gate,
    denials: Arc<Mutex<Denials>>,
}

impl Egress {
    /// The supervisor's end and init's, if the policy needs a gate.
    pub fn link(network: &Network) -> Result<(Option<OwnedFd>, Option<OwnedFd>), Refusal> {
        let link = network.needs_gate().then(fumehood_egress::namespace::link);
        Ok((link
            .transpose()
            .step(Control::Network, "make a link to the gate")?)
        .unzip())
    }

    /// Starts the gate if init's `findings` show that it has prepared for one, and adds to them.
    pub fn start(
        link: Option<OwnedFd>,
        job: &Job,
        plan: &Plan,
        findings: &mut Vec<Finding>,
    ) -> Result<Option<Self>, Refusal> {
        let (network, on_host) = (&plan.network, plan.backend == Backend::Landlock);
        let failed = |(control, report): &Finding| *control == Control::Network && report.is_err();
        let Some(link) = link.filter(|_| !findings.iter().any(failed)) else {
            return Ok(None);
        };
        net::resolve_without_plugins();
        let denials = Arc::new(Mutex::new(Denials::of(job)));
        let shared = denials.clone();
        let report = move |denial| {
            if let Ok(mut denials) = shared.lock() {
                denials.add(denial);
            }
        };
        let inside = if on_host {
            Ok(Inside::handed_over(link))
        } else {
            Inside::receive(link).map_err(StartError::Other)
        };
        let gate = match inside.and_then(|inside| Gate::start(network, inside, report)) {
            Ok(gate) => Ok(gate),
            Err(StartError::Other(error)) => Err(error).step(Control::Network, "start the gate"),
            Err(StartError::Proxy(fault)) => {
                let fix = "set it to http://[USER:PASSWORD@]HOST:PORT, or unset it";
                return Err(Refusal::request(format!("HTTPS_PROXY {fault}")).fix(fix));
            }
            Err(StartError::Publish(port, error)) => {
                let problem = format!("cannot publish port {port}: {error}");
                return Err(Refusal::request(problem).fix("choose a free port above 1023"));
            }
        };
        let report = gate.as_ref().map(|gate| describe(gate, network, on_host));
        findings.push((Control::Network, report.map_err(Refusal::clone)));
        Ok(gate.ok().map(|gate| Self { gate, denials }))
    }

    pub fn finish(self, receipt: &mut Receipt) {
        let exited = matches!(receipt.outcome, Outcome::Exited { .. });
        receipt.hosts = (self.gate).finish(if exited {
            SENDING_GRACE
        } else {
            Duration::ZERO
        });
        if let Ok(mut denials) = self.denials.lock() {
            (receipt.denials).extend(std::mem::take(&mut *denials).into_list());
        }
    }
}

fn describe(gate: &Gate, network: &Network, on_host: bool) -> ControlReport {
    let mut evidence = String::from(if on_host {
        "the gate is running"
    } else {
        "init then sent the gate its sockets"
    });
    if network.has_hosts() && !on_host {
        evidence += ", and routed other addresses to loopback, where the gate answers";
    }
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
    evidence.extend((gate.proxy.iter()).map(|proxy| format!("; it uses the proxy at {proxy}")));
    ControlReport::new(State::Enforced, "a gate outside it", evidence)
}
