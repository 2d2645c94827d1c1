use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "no-resource-limits",
    step: 5,
    title: "Memory or processes are not limited",
    why: "A runaway build or a fork loop takes the whole host down.",
    when: "Without an agent, this is reported only with `--pedantic` or `--production`.",
    fix: "Set `--memory` and `--pids-limit` in `runArgs`, or `mem_limit` and `pids_limit` in \
          Compose.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let missing = match (
        container.memory_limit.is_some(),
        container.task_limit.is_some(),
    ) {
        (true, true) => return,
        (true, false) => "processes",
        (false, true) => "memory",
        (false, false) => "memory or processes",
    };
    if !container.is_image_only
        && (container.agent.is_some() || findings.options.pedantic || findings.options.production)
    {
        findings.add(
            Severity::Low,
            container.span,
            format!("`{}` has no limit on {missing}", container.name),
        );
    }
}
