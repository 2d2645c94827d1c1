use super::finding::{Check, Findings, Rule};
use crate::analysis::exposure;
use crate::model::{Container, Severity};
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
                Severity::Medium.raised_if(container.is_sandbox()),
                *mount,
                format!(
                    "the container can edit {}, which the host acts on",
                    names.join(", ")
                ),
            )
            .label("the workspace is mounted writable")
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
