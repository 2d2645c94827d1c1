use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-cannot-run",
    step: 2,
    title: "The firewall script cannot run as it is saved",
    why: "A shell takes a carriage return as part of each command, and cannot read UTF-16. The \
        script fails, and no rule is set.",
    when: "",
    fix: "Save it as UTF-8 with Unix line endings, and add `*.sh text eol=lf` to \
        `.gitattributes`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(span) = container.firewall.unrunnable {
        findings.add(
            Severity::High,
            span,
            "the firewall's script has Windows line endings or is UTF-16, so it cannot run",
        );
    }
}
