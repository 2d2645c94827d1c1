use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-errors-ignored",
    step: 2,
    title: "A failure of the firewall is ignored",
    why: "When the error is discarded, or the script runs in the background, the container \
          starts as usual with no rules.",
    when: "",
    fix: "Remove `|| true` or `&`, and use `set -e` in the caller, so that a failure stops the \
        start.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(switch) = container
        .firewall
        .switch
        .filter(|switch| switch.is_unchecked)
    {
        findings
            .add(
                Severity::Low,
                switch.span,
                "once the firewall is switched on, the container still starts if this fails",
            )
            .uncertain_if(true);
    }
    if let Some(span) = container.firewall.shrugged {
        findings.add(
            Severity::Medium.raised_if(container.agent.is_some()),
            span,
            "if this fails, the container starts without a firewall and without an error",
        );
    } else if let Some((span, true)) = container
        .firewall
        .closed_by
        .filter(|_| container.agent.is_some() && container.is_filtered())
    {
        findings
            .add(
                Severity::Low,
                span,
                "the script has no `set -e`, and goes on if its rules cannot be set",
            )
            .uncertain_if(true);
    }
}
