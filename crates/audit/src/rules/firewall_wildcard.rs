use super::finding::{Check, Findings, Rule};
use crate::catalog::hosts;
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-wildcard",
    step: 2,
    title: "The allowlist has a wildcard",
    why: "Where a wildcard is honoured it admits every name under the domain, including ones \
          that strangers control. Where it is resolved like a name, it admits nothing that was \
          meant.",
    when: "",
    fix: "List the host names that are needed.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let mut wide = container
        .allowed()
        .filter(|allowed| allowed.subdomains && hosts::is_sprawling(&allowed.host.value));
    if let Some(first) = wide.next() {
        let finding = findings.add(
            Severity::Info,
            first.host.span,
            format!("every name under `{}` is allowed", first.host.value),
        );
        for other in wide.take(5) {
            finding.also(other.host.span, "and under this");
        }
    }
    for allowed in container
        .allowed()
        .filter(|allowed| allowed.host.value.starts_with("*."))
    {
        let is_shared = hosts::shared_hosting(&allowed.host.value).is_some();
        findings.add(
            Severity::Medium.raised_if(is_shared),
            allowed.host.span,
            format!("the allowlist has the wildcard `{}`", allowed.host.value),
        );
    }
}
