use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Phase, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-not-run",
    step: 2,
    title: "The firewall is not set up at every start",
    why: "Rules live in the running container. Those from a build step never exist, and those \
          from a create hook are gone after a restart.",
    when: "",
    fix: "Call the script from `postStartCommand` or the entrypoint.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let firewall = &container.firewall;
    if let Some(script) = firewall.unused_script.filter(|_| {
        !container.is_isolated()
            && !container.is_one_off()
            && !container.is_image_only
            && firewall.mode == Mode::None
    }) {
        findings
            .add(
                Severity::High,
                container.span,
                "there is a firewall script, but nothing runs it when the container starts",
            )
            .also(script, "this script");
    }
    if !firewall.recurs()
        && let Some(Phase::Hook(hook)) = firewall.phases.first()
    {
        let call = firewall
            .inputs
            .iter()
            .find(|input| input.executed)
            .map(|input| input.span);
        findings.add(
            Severity::High,
            call.or(firewall.decided_at).unwrap_or(container.span),
            format!(
                "the firewall is set up only by `{}`, so a restart removes it",
                hook.key()
            ),
        );
    }
}
