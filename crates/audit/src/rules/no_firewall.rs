use super::finding::{Check, Findings, Rule};

use crate::model::{
    Container, Mode, NETWORK_GAP, OFFLINE_GAP, OPTIONAL_NETWORK_GAP, PROGRAM_GAP, Place, Severity,
};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "no-firewall",
    step: 2,
    title: "Outbound traffic is not restricted",
    why: "Whatever runs in the container can send the source code, and any credential that it \
          finds, to any address.",
    when: "Without an agent, this is a note. With an agent and credentials of the host, it is \
        high.",
    fix: "Run a script from `postStartCommand` that drops outbound traffic by default, or put \
          the container on an `internal: true` network behind a proxy.",
    stricter_in_production: true,
    check: Check::Container(check),
};

/// Where a launcher chooses the network at run time, if nothing else could limit it.
fn offline_switch(container: &Container) -> Option<Span> {
    let mut gaps = container.gaps.iter().filter(|gap| gap.step == 2);
    let Place::Span(span) = gaps.clone().next()?.place else {
        return None;
    };
    let is_open = container.firewall.mode == Mode::NotAnalysed
        && container.net_admin().is_none()
        && !container.is_isolated();
    // A program that created an internal network would have a gap for that too.
    let is_programs = container.gaps.iter().any(|gap| gap.reason == PROGRAM_GAP)
        && container.egress.proxy_variable.is_none();
    (is_open
        && gaps.all(|gap| {
            gap.reason == OFFLINE_GAP
                || gap.reason == OPTIONAL_NETWORK_GAP && container.egress.proxy_variable.is_none()
                || is_programs && gap.reason == NETWORK_GAP
        }))
    .then_some(span)
}

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(switch) = offline_switch(container).filter(|_| container.agent.is_some()) {
        let message = "an agent runs here, and nothing but the choice of its network restricts where it can connect";
        findings
            .add(Severity::Medium, container.span, message)
            .also(switch, "chosen at run time")
            .uncertain_if(true);
    }
    if !container.is_workplace()
        || container.firewall.mode != Mode::None
        || container.is_isolated()
        || container.firewall.unused_script.is_some() && container.firewall.switch.is_none()
    {
        return;
    }
    let Some(agent) = container.agent else {
        findings.add(
            Severity::Info,
            container.span,
            "this dev container has no firewall, and can reach any address",
        );
        return;
    };
    let credentials = Some(&container.answers.credentials).filter(|answer| answer.is_yes());
    let unused = container
        .net_admin()
        .filter(|grant| !grant.value.is_empty())
        .map(|grant| grant.span);
    findings
        .add(
            Severity::Medium.raised_if(credentials.is_some()),
            unused.unwrap_or(container.span),
            "an agent runs here, and nothing restricts where it can connect",
        )
        .label(if unused.is_some() {
            "this would allow a firewall, but none is set up"
        } else {
            ""
        })
        .also(container.span, "the container")
        .also(
            container.networks.first().map(|network| network.name.span),
            "this network has a route out",
        )
        .also(agent, "the agent")
        .also(
            credentials.and_then(|answer| answer.chain.span()),
            "and it has the host's credentials",
        );
}
