use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::catalog::{agents, host_paths};
use crate::model::{Container, MountSource, Project, Severity, TEMPORARY};
use crate::paths;
use crate::syntax::words::contains_any;

pub const RULE: Rule = Rule {
    id: "host-path",
    step: 6,
    title: "A path of the host is mounted",
    why: "What the container writes there stays on the host. Settings, hooks and caches are \
        later run by the host's own tools, outside any sandbox.",
    when: "Severity follows what the path is. One that is read-only is a note. A read-only \
        setting with no secret, and a folder that is kept for the sandbox, are reported only with \
        `--pedantic`.",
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
        let is_own = is_kept_for_sandbox(path, &mount.target, findings.project);
        // These are what a careful sandbox does, and no risk.
        let is_routine = is_own || mount.read_only && host_paths::is_plain_setting(path);
        let (severity, what) = match host_paths::settings_that_run(path) {
            _ if has_own_rule || host_paths::is_impersonal(path) => continue,
            Some(what) if !mount.read_only => (
                Severity::Medium.raised_if(container.agent.is_some()),
                format!("can plant {what} in `{path}`, for the host to run"),
            ),
            _ if exposure::credentials(mount).is_some() || !container.is_workplace() => continue,
            _ if is_routine && !findings.options.pedantic => continue,
            _ if mount.read_only => (Severity::Info, format!("can read `{path}`")),
            _ if host_paths::is_cache(path) && !is_own => (
                Severity::Low.raised_if(container.agent.is_some()),
                format!("can change the packages in `{path}`, which the host's tools trust"),
            ),
            _ => (
                Severity::Info.raised_if(!is_dedicated && !is_own),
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

/// Whether a path is temporary, in a folder that is named after the project or a sandbox, or part of
/// a home that no account of the host has.
fn is_kept_for_sandbox(path: &str, target: &str, project: &Project) -> bool {
    let checkout = project
        .sources
        .root()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let below = |places: &str| places.split(' ').find_map(|place| path.strip_prefix(place));
    let in_system = below("/opt/ /var/lib/ /srv/");
    let folder = below("~/.config/ ~/.cache/ ~/.local/state/ ~/.local/share/ ~/.").or(in_system);
    let is_own = |folder: &str| {
        // An archive's folder has the owner's name in front.
        checkout.rsplit(['+', '_']).next() == Some(folder) && !agents::is_program(folder)
            || contains_any(folder, "sandbox jail yolo agentbox")
            || agents::is_in_name(folder)
                && contains_any(folder, "box container docker pod cage safe")
    };
    let name = paths::name(path);
    path.starts_with(TEMPORARY)
        || folder
            .and_then(|it| it.split('/').next())
            .is_some_and(is_own)
        || in_system.is_some() && name.starts_with('.') && name == paths::name(target)
}
