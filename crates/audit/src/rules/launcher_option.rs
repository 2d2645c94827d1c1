use super::finding::{Check, Findings, ON_REQUEST, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "launcher-option",
    step: 1,
    title: "An option of the launcher widens the sandbox",
    why: "The five answers are for a start without options. Whoever passes this one, or sets \
        its variable, gets a different container.",
    when: "A switch in the entrypoint that turns an agent's prompts off counts too.",
    fix: "Check that the launcher's help says what the option gives away.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for opt_in in &container.opt_ins {
        findings
            .add(
                Severity::Info,
                opt_in.span,
                format!("on request, the launcher {}", opt_in.value),
            )
            .label(ON_REQUEST);
    }
}
