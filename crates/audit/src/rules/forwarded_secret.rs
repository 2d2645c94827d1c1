use super::finding::{Check, Findings, Rule};
use crate::catalog::secrets;
use crate::model::{Container, Scope, Severity};
use crate::syntax::interpolate::is_symbolic;

pub const RULE: Rule = Rule {
    id: "forwarded-secret",
    step: 12,
    title: "A secret of the host is passed into the container",
    why: "Every process in the container can read it, including agents and packages' install \
          scripts.",
    when: "An agent's own key is low, since it needs one.",
    fix: "Pass a token made for this container with the least access that works, and restrict \
          outbound traffic.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if !container.is_workplace() {
        return;
    }
    for variable in container
        .variables
        .iter()
        .filter(|variable| !matches!(variable.scope, Scope::BuildArgument | Scope::Image))
    {
        let Some(name) = variable.from_host.iter().find(|name| {
            secrets::names_secret(name) || secrets::names_secret(&variable.name.value)
        }) else {
            continue;
        };
        // A default shows that this is the project's own password, which the host may override.
        if !is_symbolic(&variable.value.value) && !variable.value.value.is_empty() {
            continue;
        }
        let is_models = [
            "ANTHROPIC",
            "CLAUDE",
            "OPENAI",
            "GEMINI",
            "CODEX",
            "OPENROUTER",
        ]
        .iter()
        .any(|provider| name.contains(provider));
        let severity = Severity::Low
            .raised_if(!is_models && container.has_open_egress())
            .raised_if(!is_models && container.has_unconfined_agent());
        let egress = if container.has_open_egress() {
            ", whose outbound traffic is open"
        } else {
            ""
        };
        findings
            .add(
                severity,
                variable.name.span,
                format!("the host's `{name}` is passed into the container{egress}"),
            )
            .also(container.agent, "an agent can read it");
    }
}
