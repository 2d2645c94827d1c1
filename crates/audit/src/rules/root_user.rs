use super::finding::{Check, Findings, Rule};
use crate::catalog::images::Reference;
use crate::model::{Container, Phase, Severity};

pub const RULE: Rule = Rule {
    id: "root-user",
    step: 5,
    title: "The container runs as root",
    why: "Root can undo anything set up inside the container, owns the files that it writes to \
          mounts, and is one kernel bug from root on the host.",
    when: "",
    fix: "Create a user in the image, and select it with `USER` or `remoteUser`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let Some(span) = container.root() else {
        return by_mounts(container, findings);
    };
    let by_default = container
        .base
        .as_ref()
        .is_some_and(|base| base.span == span);
    let has_own_layers = container
        .machine
        .trace
        .invocations()
        .any(|run| run.phase == Phase::Build)
        || !container.working_folder.is_empty();
    // Stock images of servers start as root, and change user in their own entrypoints.
    let is_stock_server = by_default
        && (!has_own_layers
            || Reference::parse(container.base.as_ref().map_or("", |base| &base.value))
                .database()
                .is_some());
    let drops_root = container
        .machine
        .trace
        .invocations()
        .any(|run| run.phase == Phase::Entrypoint && !run.as_root);
    if !container.is_workplace()
        && (is_stock_server || drops_root || container.egress.is_gateway || container.is_one_off())
    {
        return;
    }
    let severity = Severity::Low.raised_if(container.is_workplace());
    findings
        .add(severity, span, format!("`{}` runs as root", container.name))
        .label(if by_default {
            "this image's user is root, and nothing changes it"
        } else {
            ""
        });
}

/// An image that is not known shows its user by where the agent's settings are mounted.
fn by_mounts(container: &Container, findings: &mut Findings<'_>) {
    if container.user().is_some() || container.agent.is_none() || !container.is_workplace() {
        return;
    }
    let mut mounts = container.mounts.iter();
    if let Some(mount) = mounts.find(|mount| mount.target.starts_with("/root/.")) {
        let image = container
            .base
            .as_ref()
            .map_or(container.span, |base| base.span);
        findings
            .add(
                Severity::Low,
                image,
                format!("`{}` seems to run as root", container.name),
            )
            .label("nothing sets a user for this image")
            .also(mount.span, "and its settings go in root's home")
            .uncertain_if(true);
    }
}
