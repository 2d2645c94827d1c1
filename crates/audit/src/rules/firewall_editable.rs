use super::{Check, Rule};
use crate::container::Container;
use crate::finding::{Findings, Severity};
use crate::firewall::Mode;
use crate::shell::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "firewall-editable",
    step: 2,
    title: "The firewall can be edited from inside",
    why: "Root runs the script and reads its allowlist at every start, or whenever sudo is asked \
          to. Whoever can write those files decides what the firewall allows.",
    when: "",
    fix: "Copy the script and its lists into the image, owned by root, and run that copy.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    // Root needs no edit to remove the firewall, and has a rule of its own.
    if container.firewall.mode != Mode::Strict || container.root().is_some() {
        return;
    }
    for input in &container.firewall.inputs {
        if let Some(cause) = container
            .machine
            .files
            .writable_by(&input.path, container.user_name())
        {
            let what = if input.executed { "script" } else { "input" };
            findings
                .add(
                    Severity::High,
                    input.named_at,
                    format!(
                        "the container's user can rewrite `{}`, the firewall's {what}",
                        input.path.replace(UNKNOWN, "...")
                    ),
                )
                .also(
                    Some(input.span).filter(|used| {
                        used.to(input.named_at) != *used || used.start > input.named_at.start
                    }),
                    "used here",
                )
                .also(cause, "this makes it writable");
        }
    }
}
