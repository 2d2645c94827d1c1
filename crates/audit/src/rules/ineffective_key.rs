use super::finding::{Check, Findings, Rule};
use crate::model::Severity;

pub const RULE: Rule = Rule {
    id: "ineffective-key",
    step: 1,
    title: "A key has no effect",
    why: "The setting looks as if it applied, and does not. A restriction written this way \
          protects nothing.",
    when: "",
    fix: "Remove the key, or move the setting to where it is read.",
    stricter_in_production: false,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    for ineffective in &findings.project.ineffective_keys {
        findings.add(
            Severity::Low,
            ineffective.key.span,
            format!(
                "`{}` has no effect: {}",
                ineffective.key.value, ineffective.reason
            ),
        );
    }
}
