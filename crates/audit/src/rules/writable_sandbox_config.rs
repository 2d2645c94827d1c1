use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "writable-sandbox-config",
    step: 6,
    title: "The sandbox's own configuration is writable from inside",
    why: "The host acts on these files later: it rebuilds the container from them and runs git \
          hooks. Code inside can widen its sandbox, or get out of it.",
    when: "Without an agent or a firewall, this is reported only with `--pedantic`.",
    fix: "Mount `.devcontainer`, `.git/config` and `.git/hooks` again, read-only, over the \
          workspace.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let Some(config) = &container.devcontainer else {
        return;
    };
    let is_sandbox = container.agent.is_some() || container.firewall.mode == Mode::Strict;
    if !is_sandbox && !findings.options.pedantic {
        return;
    }
    // A configuration at the top of a project is a template, to be installed in `.devcontainer`.
    let installed = if paths::name(config) == "devcontainer.json"
        && paths::parent(config) == container.workspace
    {
        paths::join(&container.workspace, ".devcontainer")
    } else {
        config.clone()
    };
    let guarded = [
        installed,
        paths::join(&container.workspace, ".git/hooks"),
        paths::join(&container.workspace, ".git/config"),
    ];
    let writable: Vec<_> = guarded
        .iter()
        .filter_map(|path| Some((format!("`{path}`"), container.can_write(path)?)))
        .collect();
    if let Some((_, mount)) = writable.first() {
        let names: Vec<_> = writable.iter().map(|(name, _)| name.as_str()).collect();
        findings
            .add(
                Severity::Low.raised_if(is_sandbox),
                *mount,
                format!(
                    "the container can edit {}, which the host acts on",
                    names.join(", ")
                ),
            )
            .label("the workspace is mounted writable");
    }
}
