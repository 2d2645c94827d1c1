use super::finding::{Check, Findings, Rule};
use crate::catalog::secrets;
use crate::model::{Container, Scope, Severity};
use crate::syntax::interpolate::is_symbolic;

pub const RULE: Rule = Rule {
    id: "secret-build-argument",
    step: 12,
    title: "A secret is passed as a build argument",
    why: "Build arguments are recorded in the image's history, where anyone with the image can \
          read them.",
    when: "",
    fix: "Use `RUN --mount=type=secret` and a build secret.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let mut seen = std::collections::HashSet::new();
    for variable in container
        .variables
        .iter()
        .filter(|variable| variable.scope == Scope::BuildArgument)
    {
        let (name, value) = (&variable.name, &variable.value.value);
        // A value written in the file is reported as a secret or a password.
        let is_secret = secrets::names_secret(&name.value)
            || variable
                .from_host
                .iter()
                .any(|name| secrets::names_secret(name));
        if is_secret && seen.insert(&name.value) && (value.is_empty() || is_symbolic(value)) {
            findings
                .add(
                    Severity::Low.raised_if(!variable.from_host.is_empty()),
                    name.span,
                    format!(
                        "the build argument `{}` stays in the image's history",
                        name.value
                    ),
                )
                .uncertain_if(variable.from_host.is_empty());
        }
    }
}
