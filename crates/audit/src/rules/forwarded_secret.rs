use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::catalog::{agents, secrets};
use crate::model::Variable;
use crate::model::{Container, Project, Severity, Tracking};
use crate::paths;
use crate::source::Text;

pub const RULE: Rule = Rule {
    id: "forwarded-secret",
    step: 12,
    title: "A secret of the host is passed into the container",
    why: "Every process in the container can read it, including agents and packages' install \
          scripts.",
    when: "An agent needs its own key, so that is rated lower than other secrets.",
    fix: "Pass a token made for this container with the least access that works, and restrict \
          outbound traffic.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if !container.is_workplace() {
        return;
    }
    let has_way_out = container.has_open_egress() || container.answers.network.is_yes();
    for file in &container.env_files {
        if let Some(variable) = secret_for(findings.project, &file.value) {
            let is_exposed = has_way_out && container.agent.is_some();
            let severity = Severity::Low
                .raised_if(is_exposed)
                .raised_if(is_exposed && !agents::is_models_key(&variable.value));
            findings
                .add(
                    severity,
                    file.span,
                    format!(
                        "`{}` passes `{}` into the container",
                        file.value, variable.value
                    ),
                )
                .also(variable.span, "named here");
        } else if container.agent.is_some()
            && findings
                .project
                .env_files
                .iter()
                .all(|known| known.path != file.value)
        {
            findings
                .add(
                    Severity::Low,
                    file.span,
                    format!(
                        "whatever the user puts in `{}` is passed into the container",
                        paths::name(&file.value)
                    ),
                )
                .uncertain_if(true);
        }
    }
    let is_computed = |variable: &&Variable| {
        ["${...}", "${_"]
            .iter()
            .any(|start| variable.name.value.starts_with(start))
    };
    if let Some(variable) = container
        .variables
        .iter()
        .find(is_computed)
        .filter(|_| container.agent.is_some())
    {
        findings
            .add(
                Severity::Low.raised_if(has_way_out),
                variable.name.span,
                "the launcher passes in variables whose names are only known at run time",
            )
            .uncertain_if(true);
    }
    for (variable, name) in exposure::forwarded(container) {
        let is_models = agents::is_models_key(name);
        let severity = Severity::Low
            .raised_if(!is_models && has_way_out)
            .raised_if(!is_models && has_way_out && container.agent.is_some());
        let is_on_command_line = container.launch.is_some()
            && findings
                .project
                .sources
                .text(variable.name.span)
                .contains('=');
        let egress = if container.has_open_egress() {
            ", whose outbound traffic is open"
        } else {
            ""
        };
        findings
            .add(
                severity,
                variable.name.span,
                format!("the host's `{name}` is passed into the container{egress}"),
            )
            .label(if is_on_command_line {
                "its value is on the command line too, where the host's processes can read it"
            } else {
                ""
            })
            .also(container.agent, "an agent can read it");
    }
}

/// A secret's name in an env file that the user fills in, or in its template.
fn secret_for<'a>(project: &'a Project, path: &str) -> Option<&'a Text> {
    let files = project
        .env_files
        .iter()
        .filter(|file| match file.is_template {
            true => file.path.starts_with(path),
            false => file.path == path && matches!(file.git, Tracking::Ignored),
        });
    let names = files
        .flat_map(|file| &file.variables)
        .map(|variable| &variable.name);
    names
        .filter(|name| secrets::names_key(&name.value))
        .min_by_key(|name| agents::is_models_key(&name.value))
}
