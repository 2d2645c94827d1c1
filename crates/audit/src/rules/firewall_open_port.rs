use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Destination, Severity, is_same_account};
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "firewall-open-port",
    step: 2,
    title: "A rule is open to any address",
    why: "One port to any address is a tunnel for everything: a server of an attacker can listen \
          on that port.",
    when: "",
    fix: "Limit the rule to the allowlist, with `-m set --match-set NAME dst` or `-d ADDRESS`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    // A gateway has to reach the hosts that its proxy allows.
    if container.egress.is_gateway && !container.egress.shares_stack {
        return;
    }
    let mut exempt = container
        .firewall
        .exempt_users
        .iter()
        .filter(|_| container.is_workplace());
    if let Some(account) =
        exempt.find(|account| is_same_account(container.user_name(), &account.value))
    {
        findings
            .add(
                Severity::High,
                account.span,
                "the firewall exempts the account that the container's user has",
            )
            .fix("Run the proxy under an account of its own.");
    }
    for opening in container
        .firewall
        .openings
        .iter()
        .filter(|opening| matches!(opening.destination, Destination::Any))
    {
        let ports: Vec<_> = opening
            .ports
            .iter()
            .map(|port| port.replace(UNKNOWN, "..."))
            .filter(|port| !matches!(port.as_str(), "53" | "domain"))
            .collect();
        let protocol = opening.protocol.as_deref().unwrap_or("all");
        let (severity, what) = match ports.as_slice() {
            [] if !opening.ports.is_empty() => continue,
            [] if protocol.contains("icmp") => (Severity::Low, "ICMP".to_owned()),
            [] if findings
                .project
                .sources
                .text(opening.span)
                .contains("--sport") =>
            {
                (Severity::Medium, "a chosen source port".to_owned())
            }
            [] => (Severity::High, format!("{protocol} traffic")),
            [port] if matches!(port.as_str(), "123" | "67" | "68" | "67:68") => {
                (Severity::Low, format!("port {port}"))
            }
            ports => (Severity::High, format!("port {}", ports.join(", "))),
        };
        findings.add(
            severity,
            opening.span,
            format!("the firewall allows {what} to any address, outside its allowlist"),
        );
    }
}
