use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::catalog::host_paths;
use crate::model::{Container, MountSource, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "host-path",
    step: 6,
    title: "A path of the host is mounted",
    why: "What the container writes there stays on the host. Settings, hooks and caches are \
        later run by the host's own tools, outside any sandbox.",
    when: "Severity follows what the path is. One that is read-only, or that only the sandbox \
        uses, is a note.",
    fix: "Use a named volume, copy the file in, or mount it read-only.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(chain) = exposure::on_hosts_path(container) {
        findings.add_chain(Severity::High, &chain);
    }
    for mount in &container.mounts {
        let path = match &mount.source {
            MountSource::Host(path) => path,
            MountSource::Project(path) if paths::leaves_project(path) && !path.ends_with("..") => {
                path
            }
            _ => continue,
        };
        let has_own_rule = host_paths::broad(path)
            .or(host_paths::socket(path))
            .is_some()
            || host_paths::is_engine_socket(path)
            || host_paths::is_run_by_host(path) && !mount.read_only;
        let is_dedicated = path.contains("${")
            || paths::below(path, "~").is_some_and(|inside| inside.starts_with('.'));
        let (severity, what) = match host_paths::settings_that_run(path) {
            _ if has_own_rule || host_paths::is_impersonal(path) => continue,
            Some(what) if !mount.read_only => (
                Severity::Medium.raised_if(container.agent.is_some()),
                format!("can plant {what} in `{path}`, for the host to run"),
            ),
            _ if exposure::credentials(mount).is_some() || !container.is_workplace() => continue,
            _ if mount.read_only => (Severity::Info, format!("can read `{path}`")),
            _ if host_paths::is_cache(path) => (
                Severity::Low.raised_if(container.agent.is_some()),
                format!("can change the packages in `{path}`, which the host's tools trust"),
            ),
            _ => (
                Severity::Info.raised_if(!is_dedicated),
                format!("can change `{path}`"),
            ),
        };
        let finding = findings
            .add(severity, mount.span, format!("the container {what}"))
            .via(&mount.via);
        if mount.read_only {
            finding.fix("Nothing, if it holds only what the container may see.");
        }
    }
}
