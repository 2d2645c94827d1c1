use super::finding::{Check, Findings, Rule};
use crate::catalog::hosts;
use crate::model::{Allowed, Container, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-shared-hosting",
    step: 2,
    title: "The allowlist admits a host that anyone can use",
    why: "The firewall sees addresses, not accounts. An attacker with an account on the same \
          service can receive data through it.",
    when: "",
    fix: "Remove the host if the work allows, or reach it through a proxy that checks the \
          account or path.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let mut code_hosts = Vec::new();
    for allowed in container.allowed() {
        let (host, span) = (allowed.host.value.as_str(), allowed.host.span);
        let shared = hosts::shared_hosting(host)
            .or_else(|| hosts::shared_below(host).filter(|_| allowed.subdomains));
        if allowed.ranges {
            let message = format!(
                "every address range that `{host}` lists is allowed, and anyone can receive data there"
            );
            findings.add(
                Severity::Low.raised_if(!hosts::is_code_host(host)),
                span,
                message,
            );
        } else if let Some(what) = shared.filter(|_| !host.starts_with("*.")) {
            // One customer's name shares its addresses with only some of the others.
            let is_front_door = host.matches('.').count() < 3;
            findings.add(
                Severity::Low.raised_if(is_front_door),
                span,
                format!("`{host}` serves {what}, where anyone can have an account"),
            );
        } else if hosts::is_code_host(host) || allowed.subdomains && hosts::is_above_code_host(host)
        {
            code_hosts.push(&allowed.host);
        }
    }
    for Allowed { host, .. } in &container.firewall.likely_allowed {
        if let Some(what) = hosts::shared_hosting(&host.value) {
            let message = format!(
                "`{}` seems to be allowed, and serves {what}, where anyone can have an account",
                host.value
            );
            findings
                .add(Severity::Low, host.span, message)
                .uncertain_if(true);
        }
    }
    if let Some(first) = code_hosts.first()
        && !container
            .firewall
            .allowed
            .iter()
            .any(|allowed| allowed.ranges && hosts::is_code_host(&allowed.host.value))
    {
        let finding = findings.add(
            Severity::Low,
            first.span,
            format!(
                "`{}` is allowed, and anyone can receive data there",
                first.value
            ),
        );
        for other in code_hosts.iter().skip(1).take(3) {
            finding.also(other.span, "and here");
        }
    }
}
