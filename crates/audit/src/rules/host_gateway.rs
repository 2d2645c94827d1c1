use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};
use crate::model::{Destination, Opening};

pub const RULE: Rule = Rule {
    id: "host-gateway",
    step: 7,
    title: "The container is set up to reach services on the host",
    why: "Services on a developer's machine, such as databases and model servers, often trust \
          whoever can connect.",
    when: "Without an agent, this is a note. A sidecar's relay to the host is medium. A browser's \
           or Node's debugging port is high with an agent.",
    fix: "Remove the alias, or let a firewall allow only the host's port that is needed.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(port) = &container.host_port {
        let number = port.number;
        match port.controls {
            Some(what) => findings.add(
                Severity::Medium.raised_if(container.agent.is_some()),
                port.span,
                format!("the container is led to port {number} of the host, which is {what}"),
            ),
            None => findings.add(
                Severity::Medium,
                port.span,
                format!("a sidecar relays from the internal network to port {number} of the host"),
            ),
        }
        .fix("Run that service in a container, or let it offer only what the sandbox needs.");
    }
    let alias = container
        .host_aliases
        .iter()
        .find(|alias| alias.value.ends_with("host-gateway"));
    let is_host =
        |name: &str| name.ends_with(".docker.internal") || name == "host.containers.internal";
    if let Some(allowed) = container
        .allowed()
        .find(|allowed| is_host(&allowed.host.value))
    {
        findings
            .add(
                Severity::Info.raised_if(container.agent.is_some()),
                allowed.host.span,
                "the allowlist admits the host itself",
            )
            .also(alias.map(|alias| alias.span), "the name is given here");
    }
    let is_local = |opening: &Opening| matches!(opening.destination, Destination::LocalNetwork);
    if let Some(alias) = alias
        && !container.is_isolated()
        && (container.has_open_egress() || container.firewall.openings.iter().any(is_local))
    {
        findings.add(
            Severity::Info.raised_if(container.agent.is_some()),
            alias.span,
            "the container has a name for the host, and can reach its ports",
        );
    }
}
