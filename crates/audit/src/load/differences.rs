//! Where a running container differs from its files.

use crate::model::{Chain, Container, Grant, Mount, MountSource, is_root, is_same_account};
use crate::paths;
use crate::source::{Span, Text};

pub fn between(files: &Container, running: &Container) -> Vec<(Chain, bool)> {
    let (written, real) = (settings(files), settings(running));
    let mut differences = Vec::new();
    for (what, span, widens) in real
        .iter()
        .filter(|(what, ..)| written.iter().all(|(own, ..)| own != what))
    {
        differences.push((
            Chain::new(format!("the running container {what}, unlike in its files"))
                .link(*span, "the engine's setting")
                .link(files.span, "its files"),
            *widens,
        ));
    }
    for (what, span, widens) in written
        .iter()
        .filter(|(what, ..)| real.iter().all(|(own, ..)| own != what))
    {
        differences.push((
            Chain::new(format!(
                "its files say that the container {what}, but not the engine"
            ))
            .link(*span, "not in effect"),
            !widens,
        ));
    }
    let same_target = |mount: &Mount| {
        Some((
            mount.clone(),
            files.mounts.iter().find(|own| own.target == mount.target)?,
        ))
    };
    for (mount, own) in running.mounts.iter().filter_map(same_target) {
        if let Some((real, written)) =
            mount
                .host_path()
                .zip(own.host_path())
                .filter(|(real, written)| {
                    real != written && !written.contains("${") && !written.starts_with("..")
                })
        {
            let summary = format!(
                "`{}` is mounted from `{}`, not from `{}`",
                mount.target,
                paths::join(".", real),
                paths::join(".", written)
            );
            differences.push((
                Chain::new(summary)
                    .link(mount.span, "the engine's setting")
                    .link(own.span, "its files"),
                true,
            ));
        }
    }
    if let (Some(user), Some(own)) = (&running.container_user, &files.container_user) {
        let name = |user: &Text| user.value.split(':').next().unwrap_or("").to_owned();
        if !is_same_account(&name(own), &name(user)) && !own.value.contains('$') {
            let summary = format!(
                "the running container's user is `{}`, not `{}`",
                user.value, own.value
            );
            differences.push((
                Chain::new(summary)
                    .link(user.span, "the engine's setting")
                    .link(own.span, "its files"),
                is_root(&user.value),
            ));
        }
    }
    differences
}

/// What can be compared, each with its place and whether it gives the container more.
fn settings(container: &Container) -> Vec<(String, Span, bool)> {
    let mut settings = Vec::new();
    let mut add = |what: String, span: Span, widens: bool| settings.push((what, span, widens));
    container
        .privileged
        .iter()
        .for_each(|grant| add("is privileged".to_owned(), grant.span, true));
    container
        .capabilities
        .iter()
        .for_each(|grant| add(format!("has `{}`", grant.value), grant.span, true));
    // The engine adds `label=disable` for a privileged container or one in a namespace of the host.
    for Grant { value, span, .. } in container
        .security_options
        .iter()
        .filter(|option| option.value.ends_with("=unconfined"))
    {
        add(format!("has `{value}`"), *span, true);
    }
    container.host_namespaces.iter().for_each(|name| {
        add(
            format!("shares the host's {} namespace", name.value),
            name.span,
            true,
        )
    });
    container.devices.iter().for_each(|device| {
        add(
            format!("has `{}`", device.value.split(':').next().unwrap_or("")),
            device.span,
            true,
        )
    });
    container
        .network_mode_is("host")
        .into_iter()
        .for_each(|span| add("shares the host's network".to_owned(), span, true));
    container
        .ports
        .iter()
        .filter(|port| port.public)
        .for_each(|port| {
            add(
                format!("publishes port {} on every interface", port.target),
                port.span,
                true,
            )
        });
    for mount in container.mounts.iter().filter(|mount| {
        !matches!(mount.source, MountSource::Volume { .. }) && !mount.target.contains("${")
    }) {
        add(
            format!("can read the host's files at `{}`", mount.target),
            mount.span,
            true,
        );
        if !mount.read_only {
            add(
                format!("can write the host's files at `{}`", mount.target),
                mount.span,
                true,
            );
        }
    }
    for (holds, what) in [
        (container.is_isolated(), "has no route out"),
        (container.no_new_privileges(), "cannot gain privileges"),
        (container.drops_all_capabilities, "drops every capability"),
        (container.has_read_only_root, "has a read-only root"),
        (container.memory_limit.is_some(), "has a memory limit"),
        (container.task_limit.is_some(), "has a limit on processes"),
    ] {
        if holds {
            add(what.to_owned(), container.span, false);
        }
    }
    settings
}
