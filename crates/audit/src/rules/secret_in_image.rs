use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "secret-in-image",
    step: 3,
    title: "A file of secrets is copied into an image",
    why: "It stays in that layer, even if a later step deletes it, and goes wherever the image \
          goes.",
    when: "The file is judged by its name.",
    fix: "Mount it when the container starts, or use `RUN --mount=type=secret`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for file in &container.copied_secrets {
        let severity = Severity::Low.raised_if(container.agent.is_some());
        findings
            .add(
                severity,
                file.span,
                format!("`{}` is copied into the image", file.value),
            )
            .uncertain_if(true);
    }
}
