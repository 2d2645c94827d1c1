use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Phase, Severity};
use crate::model::{FailureKind, Variable};
use crate::syntax::interpolate::is_symbolic;

pub const RULE: Rule = Rule {
    id: "firewall-not-run",
    step: 2,
    title: "The firewall is not set up at every start",
    why: "Rules live in the running container. Those from a build step never exist, and those \
          from a create hook are gone after a restart.",
    when: "The holes of a script that nothing copies or runs are not reported. In a container with no \
           route out, such a script is a note.",
    fix: "Call the script from `postStartCommand` or the entrypoint.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let firewall = &container.firewall;
    // Rules that are tried without root may work, if the program or the user has the capability.
    let is_in_hook = |phase: &Phase| matches!(phase, Phase::Hook(_));
    if let Some(span) = firewall.unprivileged.filter(|_| {
        !container.is_isolated()
            && firewall.kept_by.is_none()
            && firewall.phases.iter().all(is_in_hook)
    }) {
        findings
            .add(
                Severity::High,
                span,
                "the firewall's script is run without root, which it needs to set any rule",
            )
            .also(firewall.unused_script, "this script")
            .fix("Run the script as root, from the entrypoint or with a sudo rule for it alone.")
            .uncertain_if(firewall.unused_script.is_none());
    } else if let Some(script) = firewall.unused_script.filter(|_| {
        !container.is_isolated()
            && !container.is_one_off()
            && !container.is_image_only
            // A sidecar has the scripts beside its launcher, without being meant to run them.
            && (container.is_workplace() || container.launch.is_none() || container.net_admin().is_some())
            && firewall.mode == Mode::None
    }) {
        findings
            .add(
                Severity::High,
                container.span,
                "there is a firewall script, but nothing runs it when the container starts",
            )
            .also(script, "this script")
            .also(
                container.net_admin().map(|grant| grant.span),
                "this is granted for it",
            )
            .also(
                firewall.switch.map(|switch| switch.span),
                "a default start does not get past this",
            )
            .also(
                firewall.switch.and_then(|switch| switch.set_at),
                "it is switched off here",
            );
    } else if let Some(script) = firewall
        .unused_script
        .filter(|_| firewall.is_dead && container.is_isolated() && container.is_workplace())
    {
        findings
            .add(Severity::Info, script, "nothing copies or runs this firewall script; the container's network is what confines it")
            .fix("Delete the script, so that nobody relies on it.");
    }
    for failure in firewall
        .failures
        .iter()
        .filter(|failure| failure.kind == FailureKind::Skips)
        .take(1)
    {
        let condition = findings.project.sources.text(failure.span);
        let is_asked_for = |variable: &&Variable| {
            let name = &variable.name.value;
            is_symbolic(&variable.value.value)
                && name.contains("FIREWALL")
                && !["DISABLE", "SKIP", "NO_"]
                    .iter()
                    .any(|word| name.contains(word))
                && condition.contains(name)
        };
        if let Some(variable) = container.variables.iter().find(is_asked_for) {
            let name = &variable.name.value;
            let message = format!(
                "whether the firewall is set up depends on `{name}`, which the host may not set"
            );
            findings
                .add(Severity::Medium, failure.span, message)
                .also(variable.name.span, "this has no default")
                .fix("Set the firewall up unless the variable turns it off.")
                .uncertain_if(true);
        }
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
            call.or(firewall.decided_at)
                .or(firewall.unread_call)
                .unwrap_or(container.span),
            format!(
                "the firewall is set up only by `{}`, so a restart removes it",
                hook.key()
            ),
        );
    }
}
