use super::finding::{Check, Findings, Rule};
use crate::limits;
use crate::model::{Container, Severity};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "shared-network",
    step: 7,
    title: "The container joins a network from outside the project",
    why: "Whatever else is on that network can reach this container and be reached by it, and \
          the project does not say what that is.",
    when: "A mesh VPN, such as Tailscale, counts too.",
    fix: "Use a network of the project's own.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let severity = Severity::Low.raised_if(container.agent.is_some());
    if let Some(span) = private_network(container, findings.project.group_of(container)) {
        let message = "the container joins a private network, and can reach its other machines";
        findings
            .add(severity, span, message)
            .fix("Give the container an identity there that may reach only what the work needs.")
            .uncertain_if(true);
    }
    for network in &container.networks {
        if let Some(span) = network.shared {
            findings.add(
                severity,
                span,
                format!(
                    "other projects can join the network `{}`",
                    network.name.value
                ),
            );
        }
    }
    if let Some(mode) = container
        .network_mode
        .as_ref()
        .filter(|mode| mode.value.starts_with("container:") && container.firewall.kept_by.is_none())
    {
        findings.add(
            severity,
            mode.span,
            "the container shares the network stack of one from outside the project",
        );
    }
}

/// Where a workplace joins a mesh VPN, itself or through the service whose network stack it shares.
fn private_network(container: &Container, group: &[Container]) -> Option<Span> {
    const CLIENTS: &[&str] = &["tailscale", "netbird", "zerotier"];
    if !container.is_workplace() {
        return None;
    }
    let is_client = |name: &str| CLIENTS.iter().any(|client| name.contains(client));
    let mut runs = container.machine.trace.invocations();
    let own = runs.find(|run| {
        run.phase.is_live() && is_client(&run.name) && (run.has("up") || run.has("join"))
    });
    own.map(|run| run.span).or_else(|| {
        let mode = container.network_mode.as_ref()?;
        let name = mode.value.strip_prefix("service:")?;
        let mut services = group.iter().take(limits::MOUNTS);
        let base = services
            .find(|service| service.name == name)?
            .base
            .as_ref()?;
        is_client(&base.value).then_some(mode.span)
    })
}
