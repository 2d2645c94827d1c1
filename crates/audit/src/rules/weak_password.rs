use super::finding::{Check, Findings, Rule};
use crate::catalog::secrets;
use crate::model::{Secrecy, Severity};

pub const RULE: Rule = Rule {
    id: "weak-password",
    step: 3,
    title: "A password is a default, or weak",
    why: "It is among the first that anyone tries. It matters most when the service is \
          published.",
    when: "",
    fix: "Generate a password, and keep it in a file that git ignores.",
    stricter_in_production: true,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    let project = findings.project;
    for credential in project.credentials_of(Secrecy::WeakPassword) {
        let container = credential
            .container
            .and_then(|index| project.containers.get(index));
        if container.is_none() && project.is_private_or_template(credential.value.span) {
            continue;
        }
        let exposed = container.and_then(|container| {
            container
                .ports
                .iter()
                .find(|port| port.public)
                .filter(|_| !container.is_dev())
        });
        let how = if secrets::is_default(&credential.value.value) {
            "a default"
        } else {
            "a weak"
        };
        findings
            .add(
                Severity::Low.raised_if(exposed.is_some()),
                credential.value.span,
                format!("`{}` is {how} password", credential.name),
            )
            .also(
                exposed.map(|port| port.span),
                "and the service is published",
            );
    }
    for container in &project.containers {
        if let Some(variable) = container.passwordless_switch() {
            findings.add(
                Severity::Low,
                variable.name.span,
                format!(
                    "`{}` lets anyone in without a password",
                    variable.name.value
                ),
            );
        }
    }
}
