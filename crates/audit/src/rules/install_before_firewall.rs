use super::finding::{Check, Findings, Rule};
use crate::catalog::commands;
use crate::model::{Container, Event, Severity};

pub const RULE: Rule = Rule {
    id: "install-before-firewall",
    step: 9,
    title: "Packages are installed before the firewall is up",
    why: "Their install scripts run with the container's credentials while outbound traffic is \
          still open.",
    when: "",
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
        let is_harmless = run.has("--ignore-scripts") || scripts_off && run.name.ends_with("npm");
        if run.phase.is_live() && !is_harmless && commands::install(run).is_some() {
            findings
                .add(
                    Severity::Medium,
                    run.span,
                    format!(
                        "`{}` installs packages before the firewall exists",
                        run.name
                    ),
                )
                .also(firewall.decided_at, "which is closed later, here");
            return;
        }
    }
}
