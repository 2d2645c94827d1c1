use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "unsafe-variable",
    step: 12,
    title: "A variable turns TLS checks off",
    why: "Anyone on the way can then read and change what the tool downloads, packages and \
          tokens included.",
    when: "",
    fix: "Remove the variable. Behind a proxy that inspects TLS, install its certificate instead.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for variable in &container.variables {
        let (name, value) = (&variable.name, variable.value.value.as_str());
        let turns_off = match name.value.to_ascii_uppercase().as_str() {
            "NODE_TLS_REJECT_UNAUTHORIZED" | "PYTHONHTTPSVERIFY" => value == "0",
            "NPM_CONFIG_STRICT_SSL" => value == "false",
            "GIT_SSL_NO_VERIFY" => !value.is_empty() && !value.contains('$'),
            _ => false,
        };
        if turns_off {
            findings.add(
                Severity::Medium,
                name.span,
                format!("`{}` turns certificate checks off", name.value),
            );
        }
    }
}
