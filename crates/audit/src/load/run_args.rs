//! The `docker run` options in `runArgs`.

use super::{env_file, mount, port};
use crate::loader::Loader;
use crate::model::{Container, Grant, Network, Port, Scope, Variable, Via};
use crate::paths;
use crate::source::Text;
use crate::syntax::tree::is_true;

const SWITCHES: &[&str] = &[
    "--privileged",
    "--init",
    "--rm",
    "--read-only",
    "--publish-all",
    "-P",
    "--use-api-socket",
    "-i",
    "-t",
    "-it",
    "-d",
    "--interactive",
    "--tty",
    "--no-healthcheck",
    "--oom-kill-disable",
];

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
            Some((name, rest)) if !rest.is_empty() && !SWITCHES.contains(&written) => {
                Some((name, rest.trim_start_matches(['=', ' '])))
            }
            _ => None,
        };
        let (name, value) = match attached {
            Some((name, value)) => (name, Text::new(value, argument.span)),
            None => match arguments
                .next_if(|(next, _)| !SWITCHES.contains(&written) && !next.value.starts_with('-'))
            {
                Some((next, next_from_host)) => {
                    from_host = next_from_host;
                    (written, next.clone())
                }
                None => (written, Text::new("true", argument.span)),
            },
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
            "bridge" | "default" => {}
            _ if matches!(value, "host" | "none") || value.starts_with("container:") => {
                container.network_mode = Some(text)
            }
            _ => container.networks.push(Network {
                shared: Some(span),
                name: text,
                internal: false,
            }),
        },
        "--add-host" => container.host_aliases.push(text),
        "--sysctl" => value
            .split_once('=')
            .into_iter()
            .for_each(|(name, value)| container.set_sysctl(name, value)),
        "--user" | "-u" => container.container_user = Some(text),
        "--memory" | "-m" => container.limits_memory = true,
        "--pids-limit" => container.limits_tasks = value != "-1",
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
        "--volumes-from" => loader.gap(6, span, "the mounts of another container are not known"),
        "--env" | "-e" => container.variables.push(match value.split_once('=') {
            Some((name, value)) => Variable {
                name: Text::new(name, span),
                value: Text::new(value, span),
                from_host: from_host.to_vec(),
                scope: Scope::ContainerEnv,
            },
            None => env_file::passed_through(text, Scope::ContainerEnv),
        }),
        "--env-file" => {
            let path = paths::join(
                &container.workspace,
                value
                    .strip_prefix(mount::WORKSPACE)
                    .map_or(value, |rest| rest.trim_start_matches('/')),
            );
            container
                .variables
                .extend(env_file::variables(loader, &path, Some(span)));
        }
        _ => {}
    }
}
