use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-no-ipv6",
    step: 2,
    title: "The firewall does not cover IPv6",
    why: "iptables rules apply to IPv4 only. On a network with IPv6, everything gets out.",
    when: "",
    fix: "Add `ip6tables -P OUTPUT DROP`, or set the sysctl `net.ipv6.conf.all.disable_ipv6=1`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let firewall = &container.firewall;
    if firewall.mode != Mode::Permissive
        && !firewall.covers_ipv6
        && let Some(span) = firewall.decided_at
    {
        findings.add(
            Severity::Medium,
            span,
            "the firewall closes IPv4 only, and IPv6 is not disabled",
        );
    }
}
