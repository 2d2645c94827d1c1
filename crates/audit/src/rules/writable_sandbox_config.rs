use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::limits;
use crate::model::{Container, Severity, Use};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "writable-sandbox-config",
    step: 6,
    title: "The sandbox's own configuration is writable from inside",
    why: "The host acts on these files later: it rebuilds the container from them and runs git \
          hooks. Code inside can widen its sandbox, or get out of it.",
    when: "With an agent or a firewall, this is high.",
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
    let sources = &findings.project.sources;
    let allowlist = container
        .allowed()
        .map(|allowed| allowed.host.span)
        .take(limits::MOUNTS)
        .find(|span| container.can_write(sources.path(*span)).is_some());
    let mut writable = exposure::writable_configuration(container);
    writable.truncate(3);
    writable.extend(exposure::writable_git(container));
    if let Some((_, mount)) = writable.first() {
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
            .label("the workspace is mounted writable")
            .also(
                allowlist,
                "and so is the file that this allowlist comes from",
            )
            .also(
                hook_with_sudo(container),
                "this script of the project uses sudo, at the next start or build",
            );
    }
}

fn hook_with_sudo(container: &Container) -> Option<Span> {
    let mut scripts = container
        .machine
        .trace
        .opened()
        .filter(|opened| opened.executed && opened.phase.is_live());
    let script = scripts.find(|opened| {
        opened
            .file
            .as_ref()
            .is_some_and(|file| file.text.contains("sudo "))
            && container
                .machine
                .files
                .writable_by(&opened.path, container.user_name())
                .is_some()
    });
    script.map(|script| script.span)
}
