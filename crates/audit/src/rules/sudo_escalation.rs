use super::finding::{Check, Findings, Rule};
use crate::catalog::commands;
use crate::model::{Container, Mode, Severity, SudoRule};
use crate::paths;
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "sudo-escalation",
    step: 5,
    title: "A narrow sudo rule gives full root",
    why: "The rule names one command, but the caller controls what that command runs: through \
          its environment, its arguments or its file.",
    when: "",
    fix: "Remove `SETENV`, fix the arguments in the rule, and keep the program where only root \
          can write it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if container.sudo.iter().any(|rule| rule.allows_everything()) {
        return;
    }
    let severity = Severity::Medium
        .raised_if(container.agent.is_some() || container.firewall.mode == Mode::Strict);
    for rule in &container.sudo {
        let writable = container
            .machine
            .files
            .writable_by(rule.program(), container.user_name());
        let how = match () {
            () if rule.setenv => "`SETENV` lets the caller set `BASH_ENV` or `PATH` for it",
            () if program_gives_root(rule) => "it runs or writes whatever its arguments say",
            () if writable.is_some() => "the user can rewrite it",
            () => continue,
        };
        findings
            .add(
                severity,
                rule.span,
                format!(
                    "sudo for `{}` amounts to root: {how}",
                    rule.program().replace(UNKNOWN, "...")
                ),
            )
            .also(writable, "this makes it writable");
    }
}

/// Whether a rule's program hands its caller a root shell, or root's access to any file.
fn program_gives_root(rule: &SudoRule) -> bool {
    rule.has_open_arguments()
        && (rule.program().ends_with(['*', '/'])
            || commands::gives_root(paths::name(rule.program())))
}
