use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity, Via};

pub const RULE: Rule = Rule {
    id: "seccomp-disabled",
    step: 5,
    title: "The system call filter is off",
    why: "Docker's default filter blocks the calls behind many container escapes. Debuggers no \
          longer need it off.",
    when: "",
    fix: "Remove `seccomp=unconfined`, or use a profile that adds only the calls that are \
          needed.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for option in container
        .security_options
        .iter()
        .filter(|option| option.value == "seccomp=unconfined")
    {
        findings
            .add(
                Severity::Low.raised_if(option.via == Via::Project || container.agent.is_some()),
                option.span,
                "seccomp is off, so every system call is allowed",
            )
            .via(&option.via);
    }
}
