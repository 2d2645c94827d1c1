use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "host-network",
    step: 7,
    title: "The container uses the host's network",
    why: "It reaches every service that listens on the host's loopback, and whatever it serves \
          is public. A firewall script in it rewrites the host's rules.",
    when: "",
    fix: "Remove host networking, and publish the ports that are needed on `127.0.0.1`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(span) = container.network_mode_is("host") {
        findings.add(
            Severity::High,
            span,
            format!("`{}` shares the host's network", container.name),
        );
    }
}
