use super::finding::{Check, Findings, Rule};
use crate::model::Severity;

pub const RULE: Rule = Rule {
    id: "invalid-ignore",
    step: 1,
    title: "An ignore is not valid",
    why: "An ignore needs the name of a rule and a reason, so that a reviewer can judge it. This \
          one hides nothing.",
    when: "",
    fix: "Write `fumehood: ignore[RULE] REASON` in a comment, or give `rule` and `reason` in the \
          settings file.",
    stricter_in_production: false,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    for ignore in findings.project.ignores.all() {
        if let Some(fault) = findings.project.ignores.fault(ignore) {
            findings.add(Severity::Low, ignore.span, format!("this ignore {fault}"));
        }
    }
}
