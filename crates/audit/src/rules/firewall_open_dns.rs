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
        let message = "look-ups of any name can carry data out through this name server";
        let fix = "Use a name server that answers only for the allowlist, or leave look-ups to a \
                   proxy.";
        findings.add(Severity::Info, span, message).fix(fix);
    }
    for proxy in container
        .egress
        .filters()
        .filter(|_| container.agent.is_some() && !container.has_open_egress())
    {
        if let Some(span) = proxy.rules.resolves_any {
            findings
                .add(
                    Severity::Info,
                    span,
                    format!(
                        "`{}` looks up any name, which can carry data out",
                        proxy.service
                    ),
                )
                .fix("Refuse names that are not on the allowlist before anything looks them up.");
        }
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
