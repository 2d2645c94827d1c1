use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "host-gateway",
    step: 7,
    title: "The container is set up to reach services on the host",
    why: "Services on a developer's machine, such as databases and model servers, often trust \
          whoever can connect.",
    when: "Without an agent, this is a note.",
    fix: "Remove the alias, or let a firewall allow only the host's port that is needed.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let alias = container
        .host_aliases
        .iter()
        .find(|alias| alias.value.ends_with("host-gateway"));
    if let Some(alias) = alias
        && container.has_open_egress()
    {
        findings.add(
            Severity::Info.raised_if(container.agent.is_some()),
            alias.span,
            "the container has a name for the host, and can reach its ports",
        );
    }
}
