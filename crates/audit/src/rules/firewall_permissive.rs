use super::{Check, Rule};
use crate::container::Container;
use crate::finding::{Findings, Severity};
use crate::firewall::Mode;

pub const RULE: Rule = Rule {
    id: "firewall-permissive",
    step: 2,
    title: "The firewall allows everything",
    why: "The script runs, so the container looks protected, but outbound traffic is accepted by \
          default.",
    when: "",
    fix: "End the script with `iptables -P OUTPUT DROP`, and accept only the addresses that the \
          work needs.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if container.firewall.mode == Mode::Permissive
        && let Some(span) = container.firewall.decided_at
        && (container.is_dev() || container.agent.is_some())
    {
        let switch = container
            .variables
            .iter()
            .rfind(|variable| variable.name.value.contains("FIREWALL"));
        findings
            .add(
                Severity::Medium.raised_if(container.agent.is_some()),
                span,
                "the firewall lets all outbound traffic through",
            )
            .also(
                switch.map(|variable| variable.value.span),
                "the mode is chosen here",
            );
    }
}
