//! What a launcher grants only when it is asked to.

use std::collections::HashSet;

use super::engine_call::{Arguments, Word};
use super::run_args;
use crate::catalog::{agents, host_paths, secrets};
use crate::loader::Loader;
use crate::model::{
    Container, Doubt, Mount, MountSource, NETWORK_GRANT, PRIVILEGED_GRANT, PROMPTS_GRANT, Program,
};
use crate::source::{Span, Text};
use crate::{limits, paths};

/// `arguments` are those of the same `docker run`, when the launcher gets every option.
pub fn add(loader: &mut Loader, container: &mut Container, arguments: &Arguments) {
    let mut widest = Container::default();
    let options: Vec<Word> = arguments.options.concat();
    loader.aside(|loader| run_args::apply(loader, &mut widest, &options));
    widest.command = Some(Program::Exec(arguments.operands.clone()));
    compare(container, widest);
}

/// `widest` is the same container, when the launcher gets every option.
pub fn compare(container: &mut Container, mut widest: Container) {
    widest.capabilities.truncate(limits::MOUNTS);
    widest.security_options.truncate(limits::MOUNTS);
    widest.mounts.truncate(limits::MOUNTS);
    widest.ports.truncate(limits::MOUNTS);
    doubt_bare_start(container, &widest);
    let mut opt_ins = Vec::new();
    let mut add = |span: Option<Span>, had: bool, what: &str| {
        opt_ins.extend(span.filter(|_| !had).map(|span| Text::new(what, span)))
    };
    add(
        widest.privileged.as_ref().map(|grant| grant.span),
        container.privileged.is_some(),
        PRIVILEGED_GRANT,
    );
    add(
        widest.network_mode_is("host"),
        container.network_mode_is("host").is_some(),
        NETWORK_GRANT,
    );
    for grant in &widest.capabilities {
        let had = container
            .capabilities
            .iter()
            .any(|own| own.value == grant.value);
        add(
            Some(grant.span),
            had || grant.value.starts_with("NET_"),
            &format!("adds `{}`", grant.value),
        );
    }
    for option in widest
        .security_options
        .iter()
        .filter(|option| option.value.ends_with("unconfined"))
    {
        let had = container
            .security_options
            .iter()
            .any(|own| own.value == option.value);
        add(Some(option.span), had, &format!("sets `{}`", option.value));
    }
    add(
        widest.devices.first().map(|device| device.span),
        !container.devices.is_empty(),
        "passes a device of the host in",
    );
    add(
        widest.root(),
        container.root().is_some(),
        "runs the container as root",
    );
    let is_published = |span: Span| container.ports.iter().any(|own| own.span == span);
    let port = widest
        .ports
        .iter()
        .find(|port| port.public && !is_published(port.span));
    add(
        port.map(|port| port.span),
        false,
        "publishes a port on every interface",
    );
    let has_login = container.mounts.iter().any(is_agents_folder);
    for mount in &widest.mounts {
        // A helper function adds all of its mounts at one place.
        let is_same = |own: &Mount| {
            own.span == mount.span
                && (own.target == mount.target || own.host_path() == mount.host_path())
        };
        if container.mounts.iter().any(is_same) {
            continue;
        }
        // An option that picks another agent is no widening: each brings its own login.
        if has_login && container.launch.is_some() && is_agents_folder(mount) {
            container.mounts.push(mount.clone());
        } else if let Some(what) = exposed_by(mount) {
            add(Some(mount.span), false, &format!("mounts {what}"));
        }
    }
    let known: HashSet<_> = container
        .variables
        .iter()
        .map(|own| own.name.span)
        .collect();
    let switch = widest.variables.iter().find(|variable| {
        variable.name.value.contains("FIREWALL") && !known.contains(&variable.name.span)
    });
    add(
        switch.map(|variable| variable.name.span),
        false,
        "changes whether there is a firewall",
    );
    for variable in widest
        .variables
        .into_iter()
        .filter(|variable| !variable.from_host.is_empty() && !known.contains(&variable.name.span))
    {
        if agents::is_models_key(&variable.name.value) {
            container.variables.push(variable);
        } else if secrets::names_secret(&variable.name.value) {
            add(
                Some(variable.name.span),
                false,
                &format!("passes `{}` in", variable.name.value),
            );
        }
    }
    let bypass_in = |command: &Option<Program>| match command {
        Some(Program::Exec(words)) => words
            .iter()
            .find(|word| agents::unattended_option(&word.value).is_some())
            .map(|word| word.span),
        _ => None,
    };
    let (bypass, had) = (
        bypass_in(&widest.command),
        bypass_in(&container.command).is_some(),
    );
    add(bypass, had, PROMPTS_GRANT);
    container.opt_ins.append(&mut opt_ins);
}

/// Nobody works in a container that has no folder to work in, so such a mount is no mere option.
fn doubt_bare_start(container: &mut Container, widest: &Container) {
    let is_users = |mount: &&Mount| match &mount.source {
        MountSource::Host(path) => path.starts_with("${"),
        source => matches!(source, MountSource::Chosen),
    };
    let folder = widest
        .mounts
        .iter()
        .filter(|mount| !mount.read_only)
        .find(is_users);
    if let Some(mount) = folder.filter(|_| container.mounts.is_empty()) {
        let reason = "it has no mount until its user names a folder, which may be any";
        container.doubt(Doubt::HostCode, mount.span, reason);
    }
}

/// The target's own name decides, because the container's account may be named like an agent.
fn is_agents_folder(mount: &Mount) -> bool {
    let in_home = host_paths::in_any_home(&mount.target);
    matches!(mount.source, MountSource::Host(_))
        && agents::runs_agent(in_home.as_deref().unwrap_or(paths::name(&mount.target)))
}

/// What a mount gives the container, if that is worth a note.
fn exposed_by(mount: &Mount) -> Option<&'static str> {
    let MountSource::Host(path) = &mount.source else {
        return None;
    };
    if host_paths::is_engine_socket(path) {
        return Some("the host's container engine");
    }
    let is_writable = !mount.read_only;
    let wide = host_paths::socket(path).or(host_paths::broad(path));
    host_paths::credentials(path, mount.read_only)
        .map(|(what, _)| what)
        .or(wide.map(|(_, what)| what))
        .or(host_paths::credentials_in_container(&mount.target))
        .or(host_paths::credentials_by_name(path))
        .or(host_paths::settings_that_run(path).filter(|_| is_writable))
        .or((is_writable && host_paths::is_cache(path))
            .then_some("a cache that the host's tools trust"))
        .or(secrets::names_secret_file(paths::name(&mount.target)).then_some("a file of secrets"))
        .or(mount
            .target
            .contains("/.ssh/")
            .then_some("a part of `.ssh`"))
}
