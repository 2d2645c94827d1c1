use super::finding::{Check, Findings, Rule};
use crate::catalog::{agents, commands};
use crate::model::{Container, Event, Hook, Phase, Severity};

pub const RULE: Rule = Rule {
    id: "install-before-firewall",
    step: 9,
    title: "Packages are installed before the firewall is up",
    why: "Their install scripts run with the container's credentials while outbound traffic is \
          still open.",
    when: "This is high if it happens at every start, from a manifest that an agent can edit.",
    fix: "Start the firewall first, or install with scripts turned off.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let firewall = &container.firewall;
    let scripts_off = container.variables.iter().any(|variable| {
        variable
            .name
            .value
            .eq_ignore_ascii_case("npm_config_ignore_scripts")
    });
    for event in container
        .machine
        .trace
        .events
        .iter()
        .take(firewall.closed_after)
    {
        let Event::Run(run) = event else { continue };
        let adds_plugin = agents::is_program(&run.name)
            && (run.has("plugin") || run.has("extensions"))
            && (run.has("install") || run.has("update"));
        if adds_plugin && run.phase.is_live() {
            let message = format!("`{}` installs plugins before the firewall exists", run.name);
            findings
                .add(Severity::Medium, run.span, message)
                .also(firewall.decided_at, "which is closed later, here");
            return;
        }
        let is_harmless = run.has("--ignore-scripts") || scripts_off && run.name.ends_with("npm");
        if let Some(install) =
            commands::install(run).filter(|_| run.phase.is_live() && !is_harmless)
        {
            let recurs = matches!(run.phase, Phase::Entrypoint | Phase::Hook(Hook::PostStart));
            // These tools take no package after `install`, so what follows is an option's value.
            let is_manifest = install.packages.is_empty()
                || matches!(run.name.as_str(), "poetry" | "bundle" | "pdm" | "composer")
                    && run.has("install");
            let editable = container
                .writable_mount_at(&run.folder)
                .filter(|_| recurs && is_manifest && container.agent.is_some());
            findings
                .add(
                    Severity::Medium.raised_if(editable.is_some()),
                    run.span,
                    format!(
                        "`{}` installs packages before the firewall exists",
                        run.name
                    ),
                )
                .also(firewall.decided_at, "which is closed later, here")
                .also(
                    editable.map(|mount| mount.span),
                    "and an agent can edit what is installed",
                );
            return;
        }
    }
}
