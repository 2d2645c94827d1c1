use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Destination, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-allows-subnet",
    step: 7,
    title: "The firewall allows the whole local network",
    why: "Services on the host and neighbouring containers are reachable on every port, and any \
          of them with a way out is a way round the firewall.",
    when: "",
    fix: "Allow only the addresses and ports of the services that are needed.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for opening in container.firewall.openings.iter().filter(|opening| {
        matches!(opening.destination, Destination::LocalNetwork) && opening.ports.is_empty()
    }) {
        findings.add(
            Severity::Medium,
            opening.span,
            "the firewall allows the host and neighbouring containers on every port",
        );
    }
}
