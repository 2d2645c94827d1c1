use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::catalog::agents;
use crate::catalog::host_paths;
use crate::model::{Container, Mount, MountSource, Severity, TEMPORARY};
use crate::paths;
use crate::syntax::words::contains_any;

pub const RULE: Rule = Rule {
    id: "shared-credential-volume",
    step: 6,
    title: "A volume with credentials is shared between projects",
    why: "Every container that names the volume gets it. One compromised project reads the \
          tokens of all, and plants settings for them.",
    when: "A writable volume of programs counts too, such as `/nix` or a folder on `PATH`.",
    fix: "Put `${devcontainerId}` in the name, or in Compose remove `name` and `external`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let plain = |name: &str| name.to_ascii_lowercase().replace(['-', '_', '.'], "");
    let project = plain(
        &findings
            .project
            .sources
            .root()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy(),
    );
    // A launcher is used for other projects than its own.
    let is_tool = container
        .mounts
        .iter()
        .any(|mount| matches!(mount.source, MountSource::Chosen));
    // So is a Compose file whose workspace is a variable, and its volumes keep their names.
    let is_chosen = |mount: &Mount| {
        let written = findings.project.sources.text(mount.span);
        // A launcher that names no Compose project gets the same volumes for every folder.
        let is_unnamed = || {
            let launcher = findings.project.sources.file(mount.span);
            launcher.is_some_and(|file| {
                file.text.contains("compose")
                    && !file.text.contains(" -p \"")
                    && !contains_any(
                        &file.text,
                        "PROJECT_NAME --project-name --project-directory",
                    )
            })
        };
        matches!(mount.source, MountSource::Chosen)
            && mount.span.file != container.span.file
            && is_unnamed()
            || mount.target.contains("work")
                && written.trim_start_matches(['"', '\'']).starts_with("${")
    };
    let is_reused = container.launch.is_none()
        && !container.is_dev()
        && container.agent.is_some()
        && container.mounts.iter().any(is_chosen);
    for mount in &container.mounts {
        let is_settings =
            agents::runs_agent(paths::name(&mount.target)) && mount.target.contains("/.");
        let is_home = container.agent.is_some() && host_paths::is_home(&mount.target);
        let is_login = host_paths::credentials_in_container(&mount.target)
            .or(is_home.then_some("a home folder, with the agent's login"));
        let span = match &mount.source {
            // A name that holds the project's is not one that other projects use.
            MountSource::Volume { name, .. }
                if !is_tool && project.len() > 3 && plain(name).contains(&project) =>
            {
                continue;
            }
            MountSource::Volume {
                shared: Some(span), ..
            } => *span,
            MountSource::Volume { name, .. }
                if is_reused && !name.is_empty() && !name.contains("${") =>
            {
                mount.span
            }
            // A launcher mounts the same folder for whichever project it is run in.
            MountSource::Host(path)
                if (container.launch.is_some() || is_tool)
                    && (is_login.is_some()
                        || is_settings && host_paths::is_sandboxes_own(path))
                    && !path.contains("${")
                    && !path.starts_with(TEMPORARY)
                    && !host_paths::is_impersonal(path)
                    && !path.starts_with("/run/")
                    && !mount.read_only
                    && exposure::credentials(mount).is_none()
                    && host_paths::broad(path).is_none() =>
            {
                mount.span
            }
            _ => continue,
        };
        let (severity, what) = match is_login {
            Some(what) => (Severity::Medium, what),
            None if host_paths::is_transcripts_in_container(&mount.target) => {
                (Severity::Low, "an agent's transcripts or memory")
            }
            None if is_settings => (Severity::Low, "an agent's settings"),
            None if mount.target.contains("history") && container.agent.is_some() => {
                (Severity::Info, "a shell's history")
            }
            None if host_paths::is_cache_in_container(&mount.target)
                && container.agent.is_some() =>
            {
                (Severity::Info, "packages that builds run")
            }
            None if holds_programs(container, mount) => {
                (Severity::Medium, "programs that every container runs")
            }
            None => continue,
        };
        findings
            .add(
                severity,
                span,
                format!("this volume holds {what}, and has the same name in every project"),
            )
            .via(&mount.via)
            .also(mount.span, "mounted here");
    }
}

fn holds_programs(container: &Container, mount: &Mount) -> bool {
    let is_on_path = || {
        let mut paths = container
            .variables
            .iter()
            .filter(|variable| variable.name.value == "PATH");
        paths.any(|path| {
            path.value
                .value
                .split(':')
                .any(|folder| paths::below(folder, &mount.target).is_some())
        })
    };
    container.agent.is_some() && !mount.read_only && (mount.target == "/nix" || is_on_path())
}
