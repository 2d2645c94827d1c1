use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "proxy-loose-rule",
    step: 2,
    title: "A proxy allows more than its list suggests",
    why: "The allowlist stands, but this setting widens what it admits, or who may use it.",
    when: "",
    fix: "Limit `CONNECT` to port 443, match names without reverse look-ups, and listen only \
        where the container needs it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for proxy in container
        .egress
        .proxies
        .iter()
        .filter(|_| container.is_workplace())
    {
        for weakness in &proxy.rules.weaknesses {
            findings.add(
                Severity::Low,
                weakness.span,
                format!("{} {}", proxy.program, weakness.value),
            );
        }
    }
}
