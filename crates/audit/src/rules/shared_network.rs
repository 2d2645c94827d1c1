use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "shared-network",
    step: 7,
    title: "The container joins a network from outside the project",
    why: "Whatever else is on that network can reach this container and be reached by it, and \
          the project does not say what that is.",
    when: "",
    fix: "Use a network of the project's own.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let severity = Severity::Low.raised_if(container.agent.is_some());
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
