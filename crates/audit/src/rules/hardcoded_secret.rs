use super::finding::{Check, Findings, Rule};
use crate::catalog::secrets;
use crate::model::{Scope, Secrecy, Severity, Tracking};

pub const RULE: Rule = Rule {
    id: "hardcoded-secret",
    step: 3,
    title: "A secret is written in a file",
    why: "Everyone who can read the repository or the image has it, and it stays in the history.",
    when: "",
    fix: "Revoke it, then supply the new one at run time from a file that git ignores or from a \
          secret store.",
    stricter_in_production: true,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    let project = findings.project;
    for credential in &project.credentials {
        let env_file = project.env_file(credential.value.span);
        let (severity, what) = match credential.kind {
            _ if env_file.is_some_and(|file| matches!(file.git, Tracking::Ignored)) => continue,
            Secrecy::Token(what) => (Severity::Critical, what),
            Secrecy::Secret if env_file.is_some_and(|file| file.is_template) => continue,
            Secrecy::Secret => (
                Severity::Medium.raised_if(secrets::looks_generated(&credential.value.value)),
                "a secret",
            ),
            _ => continue,
        };
        let message = if credential.name.is_empty() {
            format!("{what} is written here")
        } else {
            format!("`{}` holds {what}", credential.name)
        };
        let in_environment = matches!(
            credential.scope,
            Some(Scope::ContainerEnv | Scope::RemoteEnv | Scope::BuildArgument)
        );
        findings
            .add(severity, credential.value.span, message)
            .step(if in_environment { 12 } else { 3 })
            .uncertain_if(credential.kind == Secrecy::Secret);
    }
}
