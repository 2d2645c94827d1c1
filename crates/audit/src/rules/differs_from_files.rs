use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "differs-from-files",
    step: 1,
    title: "The running container differs from its files",
    why: "A container keeps the settings that it was created with. A review of the files says \
          nothing about one that is older, or that was started by hand.",
    when: "Checked only with `--container`. A difference that gives it less is a note.",
    fix: "Remove the container, and create it again from the files.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for (difference, widens) in &container.differences {
        findings.add_chain(
            if *widens {
                Severity::Medium
            } else {
                Severity::Info
            },
            difference,
        );
    }
}
