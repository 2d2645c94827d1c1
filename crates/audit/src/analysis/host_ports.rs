//! The ports of the host that a container's files lead it to, and that may give it the host.

use crate::model::{Container, Doubt, HostPort};
use crate::source::Span;

const HOST_NAMES: &[&str] = &["host.docker.internal:", "host.containers.internal:"];
/// Whoever connects to one of these controls the program behind it, with no login.
const CONTROLLING: &[(u16, &str)] = &[
    (9222, "a browser's debugging port"),
    (9229, "Node's inspector"),
];

pub fn mark(group: &mut [Container]) {
    let relays: Vec<_> = group.iter().filter_map(relay).collect();
    for container in group.iter_mut().filter(|it| it.is_workplace()) {
        let is_joined = |name: &String| container.networks.iter().any(|it| it.name.value == *name);
        let relayed = || {
            let (port, _) = relays.iter().find(|(_, its)| its.iter().any(is_joined))?;
            Some(port.clone())
        };
        container.host_port = match container.is_isolated() {
            true => relayed(),
            false => controlling(container),
        };
        if let Some(span) = container.host_port.as_ref().map(|port| port.span) {
            let reason = "what it can do through this port of the host is not known";
            container.doubt(Doubt::HostCode, span, reason);
        }
    }
}

fn named_in(text: &str, span: Span) -> impl Iterator<Item = HostPort> {
    let rests = HOST_NAMES.iter().flat_map(|name| text.split(name).skip(1));
    rests.filter_map(move |rest| {
        let number = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        let number = number.parse().ok()?;
        let known = CONTROLLING.iter().find(|(port, _)| *port == number);
        Some(HostPort {
            number,
            span,
            controls: known.map(|(_, what)| *what),
        })
    })
}

fn controlling(container: &Container) -> Option<HostPort> {
    let variables = container.variables.iter();
    let words = container.machine.trace.invocations();
    let words = words.flat_map(|run| &run.arguments);
    let written = container.machine.files.written_chunks();
    let texts = words.chain(written).map(|it| (&it.text, it.span));
    texts
        .chain(variables.map(|it| (&it.value.value, it.value.span)))
        .flat_map(|(text, span)| named_in(text, span))
        .find(|port| port.controls.is_some())
}

/// A sidecar's `socat` to the host, and the networks on which it serves.
fn relay(service: &Container) -> Option<(HostPort, Vec<String>)> {
    let runs = service.machine.trace.invocations();
    let port = runs
        .filter(|run| run.phase.is_live() && run.name == "socat")
        .flat_map(|run| &run.arguments)
        .find_map(|word| named_in(&word.text, word.span).next())?;
    let networks = service.networks.iter().map(|it| it.name.value.clone());
    (!service.is_isolated()).then(|| (port, networks.collect()))
}
