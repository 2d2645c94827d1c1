use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Severity};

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

fn check(container: &Container, findings: &mut Findings<'_>) {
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
