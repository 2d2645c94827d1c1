use std::collections::HashMap;

use super::finding::{Check, Findings, Rule};
use crate::catalog::host_paths;
use crate::model::{Container, Severity};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "unexpected-neighbour",
    step: 7,
    title: "A powerful service is within reach of the dev container",
    why: "A service on the same network is only as safe as its port. One that holds the host's \
          engine or privileges lends them to whoever can talk to it.",
    when: "",
    fix: "Put the service on a network that the dev container does not join.",
    stricter_in_production: true,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    for group in findings
        .project
        .containers
        .chunk_by(|one, next| one.group == next.group)
    {
        let mut sandbox_on = HashMap::new();
        for sandbox in group.iter().filter(|container| container.is_workplace()) {
            for network in &sandbox.networks {
                sandbox_on.entry(&network.name.value).or_insert(sandbox);
            }
        }
        for service in group.iter().filter(|service| service.aside.is_none()) {
            let mut sandboxes = service
                .networks
                .iter()
                .filter_map(|network| sandbox_on.get(&network.name.value));
            if let Some(power) = control_of_host(service)
                && let Some(sandbox) = sandboxes.find(|sandbox| sandbox.name != service.name)
            {
                let message = format!(
                    "`{}` can reach `{}`, which has control of the host",
                    sandbox.name, service.name
                );
                findings
                    .add(
                        Severity::Medium.raised_if(sandbox.agent.is_some()),
                        service.span,
                        message,
                    )
                    .also(power, "through this");
            }
        }
    }
}

fn control_of_host(service: &Container) -> Option<Span> {
    let engine = service
        .mounts
        .iter()
        .find(|mount| mount.host_path().is_some_and(host_paths::is_engine_socket));
    engine
        .map(|mount| mount.span)
        .or(service.privileged.as_ref().map(|grant| grant.span))
}
