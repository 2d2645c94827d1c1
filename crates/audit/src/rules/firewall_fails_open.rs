use super::finding::{Check, Findings, Rule};
use crate::model::{Container, FailureKind, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-fails-open",
    step: 2,
    title: "The firewall script can end with traffic still allowed",
    why: "If the script stops before it sets the DROP policy, the container goes on running with \
          no restriction. A DNS hiccup or a rate limit is enough.",
    when: "",
    fix: "Set the DROP policy first, or add `trap 'iptables -P OUTPUT DROP' EXIT` before the \
          first step that can fail.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let firewall = &container.firewall;
    let first = |kind| {
        firewall
            .failures
            .iter()
            .find(|failure| failure.kind == kind)
    };
    if let Some(failure) = first(FailureKind::Aborts) {
        findings
            .add(
                Severity::High,
                failure.flushed_at.unwrap_or(failure.span),
                "a network error ends the firewall script before it blocks anything",
            )
            .label("traffic is open here")
            .also(failure.span, "the script can end here")
            .also(
                firewall
                    .inputs
                    .iter()
                    .find(|input| input.executed)
                    .map(|input| input.span),
                "the container goes on if this fails",
            )
            .also(firewall.decided_at, "and only this closes it")
            .also(
                firewall.closed_by.map(|(span, _)| span),
                "once it is loaded here",
            );
    } else if let Some(failure) = first(FailureKind::Stumbles) {
        findings
            .add(
                Severity::Low,
                failure.flushed_at.unwrap_or(failure.span),
                "an error ends the firewall script after it has removed the old rules",
            )
            .label("traffic is open here")
            .also(failure.span, "this fails on a kernel without ipset")
            .also(firewall.decided_at, "and only this closes it");
    }
    if let Some(failure) = first(FailureKind::Skips) {
        findings.add(Severity::Medium, failure.span, "on some condition the firewall is skipped, and the script still succeeds")
        .also(firewall.decided_at, "this is then never reached")
        .fix("Set the DROP policy on every path, or exit with an error that stops the container.")
        .uncertain_if(true);
    }
}
