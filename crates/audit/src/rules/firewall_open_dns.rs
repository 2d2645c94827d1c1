use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Destination, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-open-dns",
    step: 2,
    title: "DNS is open to any address",
    why: "Port 53 to any address carries any data to a server that an attacker runs, whatever \
          the allowlist says.",
    when: "With an agent, a rule for one name server is a note.",
    fix: "Allow port 53 only to the name servers in `/etc/resolv.conf`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let is_filtered = container
        .egress
        .proxies
        .iter()
        .any(|proxy| proxy.is_name_server());
    if let Some(span) = container
        .firewall
        .resolver
        .filter(|_| container.agent.is_some() && !is_filtered)
    {
        findings.add(Severity::Info, span, "look-ups of any name can carry data out through this name server")
  .fix("Use a name server that answers only for the allowlist, or leave look-ups to a proxy.");
    }
    let is_dns = |port: &String| matches!(port.as_str(), "53" | "domain");
    for opening in container.firewall.openings.iter().filter(|opening| {
        matches!(opening.destination, Destination::Any) && opening.ports.iter().any(is_dns)
    }) {
        findings.add(
            Severity::Medium,
            opening.span,
            "the firewall allows DNS to any address",
        );
    }
}
