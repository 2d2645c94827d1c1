use super::{Check, Rule};
use crate::catalog::host_paths;
use crate::container::Container;
use crate::finding::{Findings, Severity};

pub const RULE: Rule = Rule {
    id: "unexpected-neighbour",
    step: 7,
    title: "A powerful service is within reach of the dev container",
    why: "A service on the same network is only as safe as its port. One that holds the host's \
          engine or privileges lends them to whoever can talk to it.",
    when: "",
    fix: "Put the service on a network that the dev container does not join.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if !container.is_dev() && container.agent.is_none() {
        return;
    }
    for neighbour in findings.project.neighbours(container) {
        let meets = neighbour.networks.iter().any(|theirs| {
            container
                .networks
                .iter()
                .any(|own| own.name.value == theirs.name.value)
        });
        let engine = neighbour
            .mounts
            .iter()
            .find(|mount| mount.host_path().is_some_and(host_paths::is_engine_socket))
            .map(|mount| mount.span);
        if meets
            && let Some(power) = engine.or(neighbour.privileged.as_ref().map(|grant| grant.span))
        {
            findings
                .add(
                    Severity::Medium.raised_if(container.agent.is_some()),
                    neighbour.span,
                    format!(
                        "`{}` can reach `{}`, which has control of the host",
                        container.name, neighbour.name
                    ),
                )
                .also(power, "through this");
        }
    }
}
