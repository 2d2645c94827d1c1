use super::finding::{Check, Findings, Rule};
use crate::catalog::host_paths;
use crate::model::{Container, MountSource, Project, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "broad-mount",
    step: 6,
    title: "A home, parent or system folder is mounted",
    why: "The container reaches far more than the project: other projects and their secrets, \
          your home folder, or the host's system files.",
    when: "",
    fix: "Mount the project's own folder only.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for mount in &container.mounts {
        let (severity, what) = match &mount.source {
            MountSource::Host(path) if !mount.read_only && host_paths::is_run_by_host(path) => (
                Severity::Medium.raised_if(container.agent.is_some()),
                "files in your home folder that the host runs",
            ),
            MountSource::Host(path) => match host_paths::broad(path) {
                Some((severity, what)) => (
                    severity.raised_if(container.agent.is_some() && !mount.read_only),
                    what,
                ),
                None => continue,
            },
            MountSource::Project(path) if is_own_repository(findings.project, container, path) => {
                continue;
            }
            MountSource::Project(path) if path.split('/').all(|part| part == "..") => (
                Severity::Medium.raised_if(container.agent.is_some()),
                "the folder above the project, with everything beside the project",
            ),
            MountSource::Project(path)
                if container.is_dev()
                    && !container.workspace.is_empty()
                    && paths::parent(&container.workspace) == path =>
            {
                (Severity::Low, "the folder above this dev container's own")
            }
            _ => continue,
        };
        let (severity, access) = if mount.read_only {
            (severity.min(Severity::High), "read")
        } else {
            (severity, "change")
        };
        findings
            .add(
                severity,
                mount.span,
                format!("the container can {access} {what}"),
            )
            .via(&mount.via);
    }
}

/// Whether a path above the audited folder, or above a template, is only the repository's top.
fn is_own_repository(project: &Project, container: &Container, path: &str) -> bool {
    let is_template = container
        .devcontainer
        .as_ref()
        .is_some_and(|config| !config.contains(".devcontainer"));
    let is_above = project.is_in_repository
        && paths::leaves_project(path)
        && !paths::leaves_project(&paths::join(&project.prefix, path));
    is_above || is_template && paths::join(&container.workspace, "..") == path
}
