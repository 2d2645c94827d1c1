use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::limits;
use crate::model::{Container, Mount, MountSource, Project, Severity, Use};
use crate::paths;
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "writable-sandbox-config",
    step: 6,
    title: "The sandbox's own configuration is writable from inside",
    why: "The host acts on these files later: it rebuilds the container from them and runs git \
          hooks. Code inside can widen its sandbox, or get out of it.",
    when: "With an agent or a firewall, this is high. An agent's own settings in a writable folder \
           of the host are low. A subfolder of the project that holds no repository is a note.",
    fix: "Mount `.devcontainer`, `.git/config` and `.git/hooks` again, read-only, over the \
          workspace.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if !container.is_workplace() {
        return;
    }
    let severity = Severity::Medium.raised_if(container.is_sandbox());
    if let Some(chain) = exposure::used_by_host(container, Use::Builds) {
        findings
            .add_chain(severity, &chain)
            .fix("Keep the image's files outside the folders that are mounted.");
    }
    if let Some(chain) = exposure::used_by_host(container, Use::Reads) {
        findings
            .add_chain(Severity::Medium, &chain)
            .fix("Keep the settings outside the workspace, or mount the file again read-only.")
            .uncertain_if(true);
    }
    if let Some(mount) =
        own_checkout(container, findings.project).filter(|_| container.is_sandbox())
    {
        findings
            .add(
                severity,
                mount,
                "this folder is named like the sandbox's own project, whose files the host acts on",
            )
            .fix("Mount it read-only.")
            .uncertain_if(true);
    }
    // The host's own settings are worse, and `host-path` reports them.
    let is_for_sandbox =
        |mount: &&Mount| !exposure::credentials(mount).is_some_and(|(_, certain)| certain);
    for mount in exposure::own_settings(container).filter(is_for_sandbox) {
        findings
            .add(
                Severity::Low,
                mount.span,
                "the agent can rewrite its own permissions and hooks for the next start",
            )
            .fix("Mount the settings file read-only.");
    }
    let sources = &findings.project.sources;
    let allowlist = container
        .allowed()
        .map(|allowed| allowed.host.span)
        .take(limits::MOUNTS)
        .find(|span| container.can_write(sources.path(*span)).is_some());
    let mut writable = exposure::writable_configuration(container);
    writable.truncate(3);
    writable.extend(exposure::writable_git(container));
    if let Some(chain) = exposure::writable_build_input(container)
        .filter(|_| writable.is_empty() && container.is_sandbox())
    {
        findings
            .add_chain(Severity::Info, &chain)
            .fix("Mount the file again read-only, or review it before the next build.");
    }
    if let [(_, mount)] = writable.as_slice()
        && exposure::is_plain_subfolder(container, *mount)
    {
        findings
            .add(
                Severity::Info,
                *mount,
                "this folder holds no repository, but the git hooks of one that is put there would be writable",
            )
            .fix("Mount the `.git` of a repository that you put there again, read-only.");
    } else if let Some((_, mount)) = writable.first() {
        let is_implied = container.is_dev() && *mount == container.span;
        let names: Vec<_> = writable
            .iter()
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        findings
            .add(
                severity,
                *mount,
                format!(
                    "the container can edit {}, which the host acts on",
                    names.join(", ")
                ),
            )
            .label(if is_implied {
                "with no `workspaceMount`, the workspace is mounted writable"
            } else {
                "the workspace is mounted writable"
            })
            .also(
                allowlist,
                "and so is the file that this allowlist comes from",
            )
            .also(
                hook_as_root(container),
                "root uses a file of the project here",
            );
    }
}

/// A hook's command, run as root, that names a file in the configuration's folder.
fn hook_as_root(container: &Container) -> Option<Span> {
    let mut hooks = container
        .machine
        .trace
        .invocations()
        .filter(|run| run.as_root && run.phase.is_live());
    hooks
        .find(|run| run.words().any(|word| word.contains(".devcontainer/")))
        .map(|run| run.span)
}

/// A writable folder in the user's home that is likely to be where this project is checked out.
fn own_checkout(container: &Container, project: &Project) -> Option<Span> {
    let checkout = project.sources.root().file_name()?.to_str()?;
    let is_own = |mount: &&Mount| {
        let MountSource::Host(path) = &mount.source else {
            return false;
        };
        let is_named = paths::name(path) == checkout;
        !mount.read_only && path.starts_with("~/") && !path.starts_with("~/.") && is_named
    };
    container.mounts.iter().find(is_own).map(|mount| mount.span)
}
