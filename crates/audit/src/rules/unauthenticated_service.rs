use super::finding::{Check, Findings, Rule};
use crate::catalog::servers;
use crate::limits;
use crate::model::{Container, Severity, Variable};

pub const RULE: Rule = Rule {
    id: "unauthenticated-service",
    step: 4,
    title: "A server that runs commands asks for no login",
    why: "A web terminal, an editor, a desktop or a container engine gives whoever connects all that \
          the container has: its files, its tokens and its privileges.",
    when: "It is critical if the container publishes a port on every interface. Otherwise a \
           container engine is medium, or high if it is privileged, and the rest are low.",
    fix: "Turn the server's password or TLS on, and publish its port on `127.0.0.1` only.",
    stricter_in_production: true,
    check: Check::Container(check),
};

const ENGINE: &str = "a container engine";

fn check(container: &Container, findings: &mut Findings<'_>) {
    let is_set = |name: &str| {
        container
            .variables
            .iter()
            .any(|variable| variable.name.value == name)
    };
    let runs = container
        .machine
        .trace
        .invocations()
        .filter(|run| run.phase.is_live());
    let started = runs.filter_map(|run| {
        Some((
            run.span,
            run.name.as_str(),
            servers::without_login(run, is_set)?,
        ))
    });
    // Docker's own image listens on port 2375 if it has no folder for certificates.
    let turns_tls_off = |variable: &&Variable| {
        variable.name.value == "DOCKER_TLS_CERTDIR"
            && variable.value.value.is_empty()
            && variable.from_host.is_empty()
    };
    let is_engine = container
        .base
        .as_ref()
        .is_some_and(|base| base.value.contains("dind"));
    let by_image = is_engine
        .then(|| container.variables.iter().find(turns_tls_off))
        .flatten();
    let by_image = by_image.map(|variable| (variable.name.span, container.name.as_str(), ENGINE));
    let port = container.ports.iter().find(|port| port.public);
    for (span, name, what) in started.take(limits::LAUNCHES).chain(by_image) {
        let severity = match port {
            Some(_) => Severity::Critical,
            None if what == ENGINE => Severity::Medium.raised_if(container.privileged.is_some()),
            None => Severity::Low,
        };
        findings
            .add(
                severity,
                span,
                format!("`{name}` serves {what} to whoever connects, with no login"),
            )
            .also(
                port.map(|port| port.span),
                "and a port is published on every interface",
            )
            .uncertain_if(true);
    }
}
