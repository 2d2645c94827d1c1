use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::model::{Container, Mode, Severity, is_root};
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "firewall-editable",
    step: 2,
    title: "The firewall can be edited from inside",
    why: "Root runs the script and reads its allowlist at every start, or whenever sudo is asked \
          to. Whoever can write those files decides what the firewall allows.",
    when: "A script that sudo lets the user run is also tried with other arguments, and with \
           the variables that `env_keep` lets through.",
    fix: "Copy the script and its lists into the image, owned by root, and run that copy.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for edit in &container.egress.edits {
        let is_rerun = container
            .firewall
            .reopens
            .is_some_and(|(_, opens)| edit.span() == Some(opens));
        findings.add_chain(Severity::High, edit).fix(if is_rerun {
 "Keep the DROP policy while the rules are replaced, or end the script early if they are set."
} else {
 "Keep the rules and their lists where only root, or another container, can write them."
});
    }
    if let Some(chain) = exposure::likely_allowlist(container)
        .filter(|_| exposure::launchers_allowlist(container).is_none())
    {
        findings
            .add_chain(Severity::Medium, &chain)
            .fix("Keep the settings outside the workspace, or mount the file again read-only.")
            .uncertain_if(true);
    }
    // Root needs no edit to remove the firewall, and has a rule of its own.
    if container.firewall.mode != Mode::Strict || is_root(container.user_name()) {
        return;
    }
    if let Some(kept) = container.machine.keeps_net_admin {
        findings
            .add(Severity::High, kept, "the user itself has `NET_ADMIN`, and can remove the firewall")
            .fix("Start the container as root, set the firewall up, and then change user without the capability.");
    }
    for lever in &container.firewall.levers {
        let effect = if lever.opens_at.is_some() {
            "turn the firewall off"
        } else {
            "allow any host"
        };
        let (means, fix) = match &lever.variable {
            Some(name) => (
                format!("`{name}`"),
                "Take the variable out of `env_keep`, and read the setting from a file that only root can write.",
            ),
            None => (
                "an argument".to_owned(),
                "End the sudoers rule with `\"\"`, which forbids arguments.",
            ),
        };
        findings
            .add(
                Severity::High,
                lever.allowed_at,
                format!(
                    "the container's user can {effect} by running its script again with {means}"
                ),
            )
            .label("sudo lets it through")
            .also(lever.opens_at, "and then everything is accepted")
            .fix(fix);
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
