use super::finding::{Check, Findings, Rule};
use crate::catalog::{host_paths, hosts};
use crate::model::{Container, Severity, Variable};

pub const RULE: Rule = Rule {
    id: "docker-socket",
    step: 6,
    title: "The container can use the host's container engine",
    why: "Whoever can talk to the engine can start a privileged container with the host's disk \
          in it. A read-only mount does not stop that.",
    when: "",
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
}
