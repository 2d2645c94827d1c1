use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "privileged",
    step: 5,
    title: "The container is privileged",
    why: "A privileged container has every capability and the host's devices. Root in it can \
          mount the host's disk, so it is not a boundary.",
    when: "",
    fix: "Remove it and grant only the capabilities that are needed. For nested containers, use \
          a rootless engine or a virtual machine.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let Some(grant) = &container.privileged else {
        return;
    };
    let agent = container
        .agent
        .filter(|_| container.way_to_root().is_some());
    findings
        .add(
            if agent.is_some() {
                Severity::Critical
            } else {
                Severity::High
            },
            grant.span,
            format!(
                "`{}` is privileged, so root in it is root on the host",
                container.name
            ),
        )
        .via(&grant.via)
        .also(
            container.also_privileged.first().map(|grant| grant.span),
            "this asks for it too",
        )
        .also(agent, "and an agent that can become root works in it");
}
