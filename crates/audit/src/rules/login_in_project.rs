use super::finding::{Check, Findings, Rule};
use crate::catalog::host_paths;
use crate::model::{Container, MountSource, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "login-in-project",
    step: 6,
    title: "An agent keeps its login in the project",
    why: "Its token and transcripts can be committed or shared with the project's files, and the \
          settings that one session plants there apply to the next.",
    when: "",
    fix: "Keep the agent's home in a named volume.",
    stricter_in_production: true,
    check: Check::Container(check),
};

const MESSAGE: &str = "the agent's login and settings are kept in the project's folder";

fn check(container: &Container, findings: &mut Findings<'_>) {
    if container.agent.is_none() {
        return;
    }
    let environment = container.environment(true);
    let homes = ["HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"].map(|name| environment.get(name));
    for mount in container.mounts.iter().filter(|mount| !mount.read_only) {
        let is_login = host_paths::is_home(&mount.target)
            || host_paths::credentials_in_container(&mount.target)
                .is_some_and(|what| what.starts_with("an agent"));
        match &mount.source {
            MountSource::Project(path) if paths::leaves_project(path) => {}
            MountSource::Project(_) if is_login => {
                findings.add(Severity::Low, mount.span, MESSAGE);
            }
            MountSource::Project(_) | MountSource::Chosen => {
                let is_covered = |path: &str| {
                    container.mounts.iter().any(|other| {
                        other.target.len() > mount.target.len()
                            && paths::below(path, &other.target).is_some()
                    })
                };
                let mut inside = homes.iter().flatten().filter(|home| {
                    paths::below(&home.value, &mount.target).is_some() && !is_covered(&home.value)
                });
                if let Some(home) = inside.next() {
                    findings
                        .add(Severity::Low, home.span, MESSAGE)
                        .also(inside.next().map(|other| other.span), "and here")
                        .also(mount.span, "this is the project");
                }
            }
            _ => {}
        }
    }
}
