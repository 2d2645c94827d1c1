use super::finding::{Check, Edit, Findings, Rule};
use crate::catalog::secrets;
use crate::model::{Secrecy, Severity, Tracking};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "env-file-not-ignored",
    step: 3,
    title: "Git does not ignore an env file",
    why: "The next `git add` commits it, with whatever has been put in it.",
    when: "",
    fix: "Add the file to `.gitignore`, remove it with `git rm --cached`, and commit an example \
          with placeholders.",
    stricter_in_production: true,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    let project = findings.project;
    let mut worst = std::collections::HashMap::new();
    for credential in project
        .credentials
        .iter()
        .filter(|credential| credential.kind != Secrecy::Placeholder)
    {
        let known = worst
            .entry(project.sources.path(credential.value.span))
            .or_insert(credential);
        if secrets::is_real(credential) && !secrets::is_real(known) {
            *known = credential;
        }
    }
    for file in project.env_files.iter().filter(|file| !file.is_template) {
        let credential = worst.get(file.path.as_str());
        // Other env files are often committed on purpose, with settings only.
        let first = file
            .variables
            .first()
            .map(|variable| variable.name.span)
            .filter(|_| paths::name(&file.path) == ".env");
        let Some(content) = credential.map(|credential| credential.value.span).or(first) else {
            continue;
        };
        let severity = if credential.is_some_and(|credential| secrets::is_real(credential)) {
            Severity::High
        } else {
            Severity::Info.raised_if(credential.is_some())
        };
        let message = format!("git does not ignore `{}`", file.path);
        match file.git {
            Tracking::Ignored => {}
            Tracking::Committed => {
                findings
                    .add(
                        severity,
                        content,
                        format!("git tracks `{}`, although a pattern ignores it", file.path),
                    )
                    .fix("Remove it with `git rm --cached`, and replace the credentials in it.");
            }
            Tracking::Reincluded(line) => {
                findings
                    .add(severity, line, message)
                    .label("this brings it back")
                    .also(content, "");
            }
            Tracking::Unmatched => {
                findings.add(severity, content, message).edit =
                    credential.map(|_| Edit::GitIgnore(file.path.clone()))
            }
        }
    }
}
