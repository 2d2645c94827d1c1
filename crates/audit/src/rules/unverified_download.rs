use super::finding::{Check, Findings, Rule};
use crate::catalog::{commands, hosts};
use crate::model::{Container, Phase, Severity};
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "unverified-download",
    step: 8,
    title: "A downloaded program is run or installed without a checksum",
    why: "If the file is replaced at its source, the build takes the replacement.",
    when: "",
    fix: "Check the file with `sha256sum -c` or a signature before using it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    // The downloads since the last check are the unchecked ones.
    let mut unchecked = std::collections::HashSet::new();
    let mut checked = std::collections::HashSet::new();
    let mut used = Vec::new();
    for run in container.machine.trace.invocations() {
        if commands::checks_integrity(run) {
            checked.extend(unchecked.drain());
        } else if run.uses_network() {
            checked.remove(&run.span);
            unchecked.insert(run.span);
        }
        let Some(code) = run.remote_code.as_ref().filter(|code| code.saved) else {
            continue;
        };
        if !checked.contains(&code.url.span) {
            used.push((run, code));
        }
    }
    for (run, code) in used {
        // A file may be made executable first, and checked before it is run.
        if run.name != "chmod" || !checked.contains(&code.url.span) {
            let host = hosts::of_url(&code.url.value).replace(UNKNOWN, "...");
            findings
                .add(
                    if run.phase == Phase::HOST {
                        Severity::Critical
                    } else {
                        Severity::Low
                    },
                    code.url.span,
                    format!("a file from `{host}` is used without a checksum"),
                )
                .step(run.phase.step())
                .also(run.span, "used here");
        }
    }
}
