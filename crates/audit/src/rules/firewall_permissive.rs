use super::finding::{Check, Findings, Rule};
use crate::limits;
use crate::model::Invocation;
use crate::model::{Container, Mode, Scope, Severity, Variable};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "firewall-permissive",
    step: 2,
    title: "The firewall allows everything",
    why: "The script runs, so the container looks protected, but outbound traffic is accepted by \
          default.",
    when: "",
    fix: "End the script with `iptables -P OUTPUT DROP`, and accept only the addresses that the \
          work needs.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if !container.is_workplace() {
        let serves_agent = findings
            .project
            .group_of(container)
            .iter()
            .take(limits::LAUNCHES)
            .any(|other| other.agent.is_some());
        if let Some(span) = forwards_everything(container).filter(|_| serves_agent) {
            findings
                .add(
                    Severity::High,
                    span,
                    format!(
                        "`{}` routes its neighbours' traffic to any address",
                        container.name
                    ),
                )
                .fix(
                    "Set the FORWARD policy to DROP, and accept only what the proxy does not take.",
                )
                .uncertain_if(true);
        }
        return;
    }
    let is_switch = |variable: &&Variable| {
        let name = &variable.name.value;
        !variable.from_host.is_empty()
            && variable.scope != Scope::BuildArgument
            && (names_mode(name) || name.contains("ALLOW_ALL"))
    };
    if let Some(variable) = container
        .variables
        .iter()
        .find(is_switch)
        .filter(|_| container.is_filtered())
    {
        let message = format!(
            "the host's environment may turn the firewall off, through `{}`",
            variable.name.value
        );
        findings
            .add(Severity::Info, variable.name.span, message)
            .uncertain_if(true);
    }
    if let Some(span) = container
        .firewall
        .likely_open
        .filter(|_| container.firewall.mode == Mode::NotAnalysed && !container.is_isolated())
    {
        let message = "if this script is the container's firewall, it lets out all traffic that it does not name";
        findings
            .add(
                Severity::Medium.raised_if(container.agent.is_some()),
                span,
                message,
            )
            .also(container.span, "the container")
            .uncertain_if(true);
    }
    let environment = container.environment(true);
    let switch = environment
        .iter()
        .find(|(name, value)| asks_for_open(name, &value.value));
    match (
        container.firewall.mode,
        container.firewall.decided_at,
        switch,
    ) {
        (Mode::Permissive, Some(span), _) => {
            findings
                .add(
                    Severity::Medium.raised_if(container.agent.is_some()),
                    span,
                    "the firewall lets all outbound traffic through",
                )
                .also(
                    switch.map(|(_, value)| value.span),
                    "the mode is chosen here",
                )
                .also(container.span, "the container");
        }
        (mode, _, Some((name, value))) => {
            findings
                .add(
                    Severity::Medium.raised_if(mode != Mode::Strict && container.agent.is_some()),
                    value.span,
                    format!("`{name}` asks for a firewall that allows everything"),
                )
                .label(if mode == Mode::Strict {
                    "the script closes it anyway; sudo may be hiding this from it"
                } else {
                    ""
                })
                .fix("Select the strict mode, or remove the variable.")
                .uncertain_if(true);
        }
        _ => {}
    }
}

fn asks_for_open(name: &str, value: &str) -> bool {
    let is_negative =
        name.contains("DISABLE") || name.contains("SKIP") || name.contains("NO_FIREWALL");
    let open = if is_negative {
        &["true", "1", "yes"][..]
    } else {
        &["permissive", "disabled", "open", "off", "none", "false"]
    };
    names_mode(name) && open.contains(&value.to_ascii_lowercase().as_str())
}

fn names_mode(name: &str) -> bool {
    [
        "FIREWALL",
        "FIREWALL_MODE",
        "FIREWALL_ENABLED",
        "FIREWALL_DISABLED",
    ]
    .iter()
    .any(|ending| name.ends_with(ending))
}

/// The rule of a gateway that accepts whatever it is asked to route.
fn forwards_everything(gateway: &Container) -> Option<Span> {
    let rules = || {
        gateway
            .machine
            .trace
            .invocations()
            .filter(|run| run.name == "iptables" && run.phase.is_live())
    };
    let masquerade = rules().find(|run| run.has("MASQUERADE"))?;
    let forwards = || rules().filter(|run| run.has("FORWARD"));
    let is_open = |run: &&Invocation| {
        run.has("ACCEPT")
            && !run.has("-P")
            && !["-d", "-m", "-p"].iter().any(|option| run.has(option))
    };
    let refuses = forwards().any(|run| run.has("DROP") || run.has("REJECT"));
    forwards()
        .find(is_open)
        .or((!refuses).then_some(masquerade))
        .map(|run| run.span)
}
