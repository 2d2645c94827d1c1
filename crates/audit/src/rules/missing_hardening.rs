use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "missing-hardening",
    step: 5,
    title: "Optional hardening is not used",
    why: "These settings cost little and narrow what an intruder can do.",
    when: "Without an agent, this is reported only with `--pedantic`.",
    fix: "Set `no-new-privileges` as a security option, drop `ALL` capabilities and add back \
          those that are needed.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let settings = [
        (container.no_new_privileges(), "set `no-new-privileges`"),
        (container.drops_all_capabilities, "drop its capabilities"),
    ];
    let missing: Vec<_> = settings
        .iter()
        .filter(|(present, _)| !present)
        .map(|(_, what)| *what)
        .collect();
    if (findings.options.pedantic || container.agent.is_some())
        && !container.is_image_only
        && !missing.is_empty()
    {
        findings.add(
            Severity::Info,
            container.span,
            format!("`{}` does not {}", container.name, missing.join(" or ")),
        );
    }
}
