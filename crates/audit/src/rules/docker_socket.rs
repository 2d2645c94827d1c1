use super::finding::{Check, Findings, Rule};
use crate::catalog::{host_paths, hosts};
use crate::limits;
use crate::model::{Container, Mount, MountSource, Program, Severity, Variable};

pub const RULE: Rule = Rule {
    id: "docker-socket",
    step: 6,
    title: "The container can use the host's container engine",
    why: "Whoever can talk to the engine can start a privileged container with the host's disk \
          in it. A read-only mount does not stop that.",
    when: "An agent that reaches the engine through a filter, which may let it create containers, is high. \
           So is one whose `DOCKER_HOST` is a socket of the host under another name. \
           A filter of the project's own is medium, or high if its source leaves out a way to the host.",
    fix: "Remove the mount. If containers are needed, use a separate rootless engine or a proxy \
          that allows only some calls.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let is_hosts_engine = |variable: &&Variable| {
        variable.name.value == "DOCKER_HOST"
            && [
                "host.docker.internal",
                "host.containers.internal",
                "172.17.0.1",
            ]
            .contains(&hosts::of_url(&variable.value.value))
    };
    for variable in container.variables.iter().filter(is_hosts_engine) {
        findings
            .add(
                Severity::Critical,
                variable.value.span,
                format!(
                    "`{}` is pointed at the host's container engine, which is root on the host",
                    container.name
                ),
            )
            .fix("Remove the variable, and stop the engine from listening on TCP.")
            .uncertain_if(true);
    }
    let is_remote = |variable: &&Variable| {
        matches!(
            variable.name.value.as_str(),
            "DOCKER_HOST" | "CONTAINER_HOST"
        ) && variable.value.value.starts_with("tcp://")
            && !is_hosts_engine(variable)
    };
    let remote = container.variables.iter().find(is_remote);
    if let Some(variable) = remote.filter(|_| container.agent.is_some()) {
        let mut others = findings
            .project
            .group_of(container)
            .iter()
            .take(limits::MOUNTS)
            .filter(|other| !other.is_workplace());
        let socket = others.find_map(|other| {
            let mut mounts = other.mounts.iter();
            mounts
                .find(|mount| mount.host_path().is_some_and(host_paths::is_engine_socket))
                .filter(|_| !is_read_only_filter(other))
        });
        if let Some(socket) = socket {
            let message = "the agent uses the host's container engine through a filter; if that lets it \
                create a container with any mount or network, it has the host";
            findings
                .add(Severity::High, variable.value.span, message)
                .also(socket.span, "the filter holds the host's socket")
                .fix("Refuse every request that creates a container, or use a separate rootless engine.")
                .uncertain_if(true);
        }
    }
    for mount in container.mounts.iter().filter(|mount| {
        mount.host_path().is_some_and(host_paths::is_engine_socket)
            || mount.host_path().is_some() && mount.target.ends_with("docker.sock")
    }) {
        findings
            .add(
                Severity::Critical,
                mount.span,
                format!(
                    "`{}` can use the host's container engine, which is root on the host",
                    container.name
                ),
            )
            .via(&mount.via);
    }
    if let Some((variable, mount)) = renamed_socket(container) {
        let message = "the agent uses a container engine of the host, through a socket that may be a filter's";
        findings
            .add(Severity::High, mount.span, message)
            .also(variable.name.span, "the engine is named here")
            .fix(
                "Refuse every request that creates a container, or use a separate rootless engine.",
            )
            .uncertain_if(true);
    }
    if let Some(filter) = &container.engine_filter {
        let mut message =
            "the project's own filter guards the host's container engine, and was not analysed"
                .to_owned();
        if !filter.unnamed.is_empty() {
            message += &format!(
                "; it seems to have no check for {}",
                filter.unnamed.join(", or ")
            );
        }
        findings
            .add(Severity::Medium.raised_if(!filter.unnamed.is_empty()), filter.span, message)
            .also(filter.socket, "it holds the host's socket")
            .fix("Refuse every request that the filter does not know, or use a separate rootless engine.")
            .uncertain_if(true);
    }
}

/// The usual socket proxies refuse every change unless `POST` is set.
fn is_read_only_filter(service: &Container) -> bool {
    let allows_changes =
        |variable: &Variable| variable.name.value == "POST" && variable.value.value != "0";
    service
        .base
        .as_ref()
        .is_some_and(|base| base.value.contains("socket-proxy"))
        && !service.variables.iter().any(allows_changes)
        && !matches!(&service.command, Some(Program::Exec(words)) if words.iter().any(|word| word.value.contains("allowPOST")))
}

/// A socket of the host under a name of its own, which only a variable shows to be an engine's.
fn renamed_socket(container: &Container) -> Option<(&Variable, &Mount)> {
    container.agent?;
    let variable = container.variables.iter().rfind(|variable| {
        matches!(
            variable.name.value.as_str(),
            "DOCKER_HOST" | "CONTAINER_HOST"
        )
    })?;
    let mount = container.mount_at(variable.value.value.strip_prefix("unix://")?)?;
    let is_renamed = matches!(&mount.source, MountSource::Host(path) if !host_paths::is_engine_socket(path))
        && !mount.target.ends_with("docker.sock");
    is_renamed.then_some((variable, mount))
}
