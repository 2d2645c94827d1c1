//! Ways for the user to change what a proxy or the firewall allows.

use crate::catalog::commands::writes_files;
use crate::model::{Chain, Container, MountSource, Proxy, is_root};
use crate::paths;
use crate::source::{Span, Text};

/// How the user can write a file of its own container with sudo.
fn sudo_writes(container: &Container, path: &str) -> impl Iterator<Item = Span> {
    let rules = container.sudo.iter().filter(move |rule| {
        let names = rule.command.split(' ').next_back() == Some(path)
            && writes_files(paths::name(rule.program()));
        names || rule.writes.iter().any(|written| written == path)
    });
    rules.map(|rule| rule.span)
}

/// A rule that lets the user answer the look-ups of a firewall that it may set up again.
pub fn steered_lookup(container: &Container) -> Option<Span> {
    let firewall = &container.firewall;
    let mut rules = container.sudo.iter();
    let is_input = |path: &str| firewall.inputs.iter().any(|input| input.path == path);
    let rule = ["/etc/hosts", "/etc/resolv.conf"]
        .into_iter()
        .find_map(|path| sudo_writes(container, path).next());
    rule.filter(|_| !firewall.allowed.is_empty() && rules.any(|rule| is_input(rule.program())))
}

pub fn own_edits(container: &Container, proxy: &Proxy) -> Vec<Chain> {
    let (user, program) = (container.user_name(), proxy.program);
    if !container.is_workplace() || is_root(user) {
        return Vec::new();
    }
    let mut edits = Vec::new();
    for input in &proxy.rules.inputs {
        let summary = format!(
            "the container's user can rewrite `{}`, which {program} reads",
            input.value
        );
        let writable = container.machine.files.writable_by(&input.value, user);
        edits.extend(writable.map(|cause| {
            Chain::new(&summary)
                .link(input.span, "read here")
                .link(cause, "this makes it writable")
        }));
        edits.extend(sudo_writes(container, &input.value).map(|rule| {
            Chain::new(&summary)
                .link(rule, "sudo lets the user write it")
                .link(input.span, "read here")
        }));
    }
    if proxy.user == user {
        let summary =
            format!("{program} runs as the container's user, who can stop it and start another");
        edits.push(Chain::new(summary).link(proxy.span, "started here"));
    }
    edits
}

/// A neighbour's configuration is editable through a folder or a volume that both mount.
pub fn neighbours_edits(container: &Container, neighbour: &Container, proxy: &Proxy) -> Vec<Chain> {
    let edit = |input: &Text| {
        let mount = neighbour.mount_at(&input.value)?;
        let rest = paths::below(&input.value, &mount.target)?;
        let is_same = |own: &MountSource| match (own, &mount.source) {
            (MountSource::Volume { name: own, .. }, MountSource::Volume { name, .. }) => {
                own == name && !name.is_empty()
            }
            (MountSource::Host(own), MountSource::Host(path)) => {
                paths::below(&paths::join(path, rest), own).is_some()
            }
            _ => false,
        };
        let cause = match &mount.source {
            MountSource::Project(source) => container.can_write(&paths::join(source, rest)),
            _ => container
                .mounts
                .iter()
                .find(|own| !own.read_only && is_same(&own.source))
                .map(|own| own.span),
        }?;
        let summary = format!(
            "`{}` can rewrite `{}`, which {} in `{}` reads",
            container.name,
            paths::name(&input.value),
            proxy.program,
            neighbour.name
        );
        Some(
            Chain::new(summary)
                .link(mount.span, "the proxy gets it from here")
                .link(cause, "and this makes it writable")
                .link(input.span, "read here"),
        )
    };
    proxy
        .rules
        .inputs
        .iter()
        .filter(|_| container.is_workplace())
        .filter_map(edit)
        .collect()
}

/// What sudo lets the user change about the firewall, short of becoming root.
pub fn sudo_edits(container: &Container) -> Vec<Chain> {
    let firewall = &container.firewall;
    let is_own_script = |program: &str| {
        firewall.inputs.iter().any(|input| input.path == program) && !firewall.levers.is_empty()
    };
    let helpers = container
        .sudo
        .iter()
        .filter(|rule| container.is_filtered() && !is_own_script(rule.program()))
        .filter_map(|rule| {
            let summary = format!(
                "the container's user can loosen the firewall with `{}`",
                paths::name(rule.program())
            );
            Some(
                Chain::new(summary)
                    .link(rule.span, "sudo allows this")
                    .link(rule.loosens?, "which changes the rules"),
            )
        });
    let lists = firewall.inputs.iter().flat_map(|input| {
        let summary = format!(
            "the container's user can rewrite `{}`, the firewall's input",
            input.path
        );
        sudo_writes(container, &input.path).map(move |rule| {
            Chain::new(&summary)
                .link(rule, "sudo lets the user write it")
                .link(input.span, "read here")
        })
    });
    let reopens = firewall.reopens.filter(|_| container.is_filtered());
    let again = reopens.map(|(rule, opens)| {
        let summary =
            "the user can run the firewall's script again, which opens the firewall until it ends";
        Chain::new(summary)
            .link(opens, "everything is accepted from here")
            .link(rule, "sudo allows the script")
    });
    helpers.chain(lists).chain(again).collect()
}
