use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Policy, Severity};

pub const RULE: Rule = Rule {
    id: "proxy-allows-everything",
    step: 2,
    title: "The proxy lets any host through",
    why: "The container looks confined, but its one way out leads anywhere.",
    when: "A name server that passes on every name is medium: look-ups carry data too.",
    fix: "Allow named hosts only, anchor each pattern at both ends, and end with a rule that \
        denies the rest.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for proxy in container.filters_of_work() {
        if let Some(entry) = &proxy.rules.widest {
            findings
                .add(
                    Severity::Medium,
                    entry.span,
                    format!(
                        "`{}` is on {}'s allowlist, and seems to match every host",
                        entry.value, proxy.program
                    ),
                )
                .also(proxy.span, "the proxy")
                .uncertain_if(true);
        }
        let Policy::Open(rule) = &proxy.rules.policy else {
            continue;
        };
        let (severity, what) = match proxy.is_name_server() {
            true if container.has_open_egress() => continue,
            true => (Severity::Medium, "look-ups of any name"),
            false => (Severity::High, "requests for any host"),
        };
        findings
            .add(
                severity,
                rule.span,
                format!("{} passes on {what}", proxy.program),
            )
            .label(&rule.value)
            .also(proxy.span, "the proxy");
    }
}
