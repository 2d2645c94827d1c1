use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "codespaces-secret",
    step: 12,
    title: "The project asks for Codespaces secrets",
    why: "Each becomes an environment variable that every process in the codespace can read.",
    when: "",
    fix: "Ask only for what is needed, and say in its description how narrow the token can be.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for name in &container.codespaces_secrets {
        let severity = if container.has_unconfined_agent() {
            Severity::Medium
        } else {
            Severity::Info
        };
        findings
            .add(
                severity,
                name.span,
                format!(
                    "the Codespaces secret `{}` is readable by everything in the container",
                    name.value
                ),
            )
            .also(container.agent, "including this agent");
    }
}
