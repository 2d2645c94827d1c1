use super::finding::{Check, Findings, Rule};
use crate::catalog::hosts;
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "proxy-loose-rule",
    step: 2,
    title: "A proxy allows more than its list suggests",
    why: "The allowlist stands, but this setting widens what it admits, or who may use it.",
    when: "It is high if the proxy allows the cloud's metadata service, or trusts the name that the \
           client gives whatever the address.",
    fix: "Limit `CONNECT` to port 443, match names without reverse look-ups, and listen only \
        where the container needs it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for proxy in container.filters_of_work() {
        if let Some((first, others)) = proxy.rules.by_claimed_name.split_first() {
            let message = format!(
                "{} trusts the name that the client gives, so a connection to any address can claim an allowed one",
                proxy.program
            );
            let finding = findings
                .add(Severity::High, *first, message)
                .fix("Check the real destination (`flow.request.host` in mitmproxy), or connect to the name that was checked.")
                .uncertain_if(true);
            for span in others {
                finding.also(*span, "and here");
            }
        }
        if let Some(allowed) = proxy
            .rules
            .allowed
            .iter()
            .find(|allowed| hosts::is_metadata(&allowed.host.value))
        {
            let message = format!(
                "{} allows the cloud's metadata service, which hands out the host's credentials",
                proxy.program
            );
            findings
                .add(Severity::High, allowed.host.span, message)
                .fix("Remove it from the allowlist.");
        }
        for weakness in &proxy.rules.weaknesses {
            findings.add(
                Severity::Low,
                weakness.span,
                format!("{} {}", proxy.program, weakness.value),
            );
        }
    }
}
