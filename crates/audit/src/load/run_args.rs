//! The `docker run` options in `runArgs`.

use super::{engine_call, env_file, mount, port};
use crate::catalog::commands::names_firewall;
use crate::catalog::engines;
use crate::loader::Loader;
use crate::model::NETWORK_GAP;
use crate::model::{
    Container, Doubt, Grant, HOST_CHOSEN, HOST_PROJECT, MountSource, Network, Port, Program, Scope,
    Via,
};
use crate::paths;
use crate::source::Text;
use crate::syntax::tree::is_true;
use crate::syntax::words::contains_any;

/// The name of the device that `--gpus` grants.
pub const GPUS: &str = "/dev/nvidia*";

/// Podman runs hooks on the host, which can set rules in the container's network.
pub const HOOK_GAP: &str = "a hook of the engine may set up a firewall, and was not followed";

/// Whether a network mode gives the container a stack of its own with a route out. Podman has
/// several.
pub fn is_own_network(mode: &str) -> bool {
    matches!(
        mode.split(':').next(),
        Some("bridge" | "default" | "slirp4netns" | "pasta" | "private" | "podman")
    )
}

/// A network that is named on a command line. It is someone else's unless the project creates it.
pub fn network(name: Text) -> Network {
    Network {
        shared: (!is_own_network(&name.value)).then_some(name.span),
        name,
        internal: false,
        external: true,
    }
}

/// Each argument comes with the host variables in it.
pub fn apply(loader: &mut Loader, container: &mut Container, arguments: &[(Text, Vec<String>)]) {
    let mut arguments = arguments.iter().peekable();
    while let Some((argument, mut from_host)) =
        arguments.next().map(|(text, from_host)| (text, from_host))
    {
        let written = argument.value.trim();
        let attached = match written.split_at_checked(2) {
            _ if !written.starts_with('-') => continue,
            Some(("--", _)) => written.split_once(['=', ' ']),
            Some((name, rest)) if !rest.is_empty() && !engines::is_switch(written) => {
                Some((name, rest.trim_start_matches(['=', ' '])))
            }
            _ => None,
        };
        let (name, value) = match attached {
            Some((name, value)) => (name, Text::new(value, argument.span)),
            None => match arguments
                .next_if(|(next, _)| !engines::is_switch(written) && !next.value.starts_with('-'))
            {
                Some((next, next_from_host)) => {
                    from_host = next_from_host;
                    (written, next.clone())
                }
                None => (written, Text::new("true", argument.span)),
            },
        };
        // The path or name is often in a variable, but the option is what lets it in.
        let value = if name == "--env-file"
            || matches!(name, "-e" | "--env") && value.value.starts_with("${...}")
        {
            Text::new(value.value, argument.span)
        } else {
            value
        };
        option(loader, container, name, value, from_host);
    }
}

fn option(
    loader: &mut Loader,
    container: &mut Container,
    name: &str,
    text: Text,
    from_host: &[String],
) {
    let (value, span) = (text.value.as_str(), text.span);
    match name {
        "--privileged" if is_true(value) => {
            container.privileged = Some(Grant::new("", span, &Via::Project))
        }
        "--cap-add" => value
            .split(',')
            .for_each(|name| container.add_capability(name, span, &Via::Project)),
        "--cap-drop" => container.drops_all_capabilities |= value.eq_ignore_ascii_case("all"),
        "--security-opt" => container.add_security_option(value, span, &Via::Project),
        "--device" | "--device-cgroup-rule" => container.devices.push(text),
        "--pid" | "--ipc" | "--uts" | "--userns" | "--cgroupns" if value == "host" => container
            .host_namespaces
            .push(Text::new(name.trim_start_matches('-'), span)),
        "--network" | "--net" => match value {
            _ if value.contains("allow_host_loopback=true") => {
                container.host_aliases.push(Text::new("host-gateway", span))
            }
            _ if matches!(value, "host" | "none") || value.starts_with("container:") => {
                container.network_mode = Some(text)
            }
            _ if value.starts_with("${") => loader.gap(2, span, NETWORK_GAP),
            _ => container.networks.push(network(text)),
        },
        "--hooks-dir" => loader.gap(2, span, HOOK_GAP),
        // An annotation selects hooks that are installed on the host.
        "--annotation" if names_firewall(value) => loader.gap(2, span, HOOK_GAP),
        "--pod" => loader.gap(2, span, "the network of a pod is not followed"),
        "--health-cmd" => container.health_check = Some(text),
        "--name" => container.engine_name = Some(text.value),
        "--workdir" | "-w" => container.working_folder = text.value,
        "--entrypoint" => {
            (container.entrypoint, container.command) = (
                (!value.is_empty()).then(|| Program::Exec(vec![text.clone()])),
                None,
            )
        }
        "--read-only" => container.has_read_only_root = is_true(value),
        "--gpus" => container.devices.push(Text::new(GPUS, span)),
        // Podman then runs the container as the host's user, unless the image names another.
        "--userns"
            if value.starts_with("keep-id")
                && !value.contains("uid=0")
                && container.root() == container.base.as_ref().map(|base| base.span) =>
        {
            container.container_user = Some(Text::new("1000", span))
        }
        "--add-host" => container.host_aliases.push(text),
        "--sysctl" => value
            .split_once('=')
            .into_iter()
            .for_each(|(name, value)| container.set_sysctl(name, value)),
        "--user" | "-u" => container.container_user = Some(text),
        "--memory" | "-m" => container.memory_limit = Some(text.value),
        "--pids-limit" => container.task_limit = Some(text.value).filter(|limit| limit != "-1"),
        "--publish" | "-p" => container.ports.push(port::parse(loader, &text)),
        "--publish-all" | "-P" if is_true(value) => container.ports.push(Port {
            target: "*".to_owned(),
            public: true,
            span,
            to_loopback: None,
        }),
        "--mount" => container
            .mounts
            .push(mount::parse_long(&text, &container.workspace)),
        "--volume" | "-v" => {
            let (source, target, read_only) = mount::split_short(value);
            // What a variable with such a name holds is not sure to be a path.
            let is_volume = source == "${...}"
                && loader
                    .sources
                    .text(span)
                    .split(':')
                    .next()
                    .is_some_and(|name| name.contains("VOL"));
            let source = match source {
                _ if is_volume => "${_volume}",
                // The engine refuses an empty source, so a real start has a value that was not traced.
                "" if value.starts_with(':') => "${...}",
                source => source,
            };
            container.mounts.push(mount::new(
                mount::source(source, &container.workspace, span),
                target,
                read_only,
                span,
            ));
        }
        "--use-api-socket" => container
            .mounts
            .push(mount::docker_socket(span, &Via::Project)),
        // Apple's `container` forwards the host's SSH agent.
        "--ssh" if is_true(value) => container.mounts.push(mount::new(
            MountSource::Host("${SSH_AUTH_SOCK}".to_owned()),
            "/run/host-services/ssh-auth.sock",
            false,
            span,
        )),
        "--volumes-from" => loader.gap(6, span, "the mounts of another container are not known"),
        "--env" | "-e" => {
            let mut variable = engine_call::variable(text, from_host.to_vec(), Scope::ContainerEnv);
            // What these commands print is no secret.
            if from_host.is_empty() && contains_any(loader.sources.text(span), "=$(date =$(uname") {
                variable.from_host.clear();
            }
            container.variables.push(variable)
        }
        "--env-host" => {
            loader.gap(3, span, "the host's whole environment is passed in");
            container.variables.push(env_file::passed_through(
                Text::new("${...}", span),
                Scope::ContainerEnv,
            ))
        }
        "--secret" => {
            let name = value
                .split(',')
                .find_map(|field| field.strip_prefix("target="))
                .or(value.split(',').next());
            container
                .variables
                .push(env_file::secret(Text::new(name.unwrap_or(value), span)));
        }
        "--env-file" | "--env-from-file" => {
            let inside = [mount::WORKSPACE, HOST_PROJECT, HOST_CHOSEN]
                .iter()
                .find_map(|here| value.strip_prefix(here));
            let path = paths::join(
                &container.workspace,
                inside.map_or(value, |rest| rest.trim_start_matches('/')),
            );
            container.env_files.push(Text::new(&path, span));
            container
                .variables
                .extend(env_file::variables(loader, &path, Some(span)));
        }
        _ if engines::is_switch(name) && is_true(value) || engines::grants_nothing(name, value) => {
        }
        _ => container.doubt(
            Doubt::Privileges,
            span,
            "what this option of the container does is not known",
        ),
    }
}

/// Adds mounts that are written as the values of `-v`.
pub fn add_mounts<'a>(
    loader: &mut Loader,
    container: &mut Container,
    mounts: impl Iterator<Item = &'a Text>,
) {
    let words = mounts.flat_map(|mount| [Text::new("-v", mount.span), mount.clone()]);
    let words: Vec<_> = words.map(|word| (word, Vec::new())).collect();
    apply(loader, container, &words);
}
