use super::finding::{Check, Findings, Rule};
use crate::catalog::secrets;
use crate::model::{Secrecy, Severity};

pub const RULE: Rule = Rule {
    id: "password-in-url",
    step: 3,
    title: "A URL holds a password",
    why: "URLs end up in logs, error messages and process lists, as well as in the repository.",
    when: "",
    fix: "Build the URL from a variable that a file ignored by git supplies.",
    stricter_in_production: true,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    let project = findings.project;
    for credential in project.credentials_of(Secrecy::UrlPassword) {
        if project.is_private_or_template(credential.value.span) {
            continue;
        }
        let severity = if secrets::is_real(credential) {
            Severity::High
        } else {
            Severity::Low
        };
        findings.add(
            severity,
            credential.value.span,
            format!("the URL for `{}` holds a password", credential.name),
        );
    }
}
