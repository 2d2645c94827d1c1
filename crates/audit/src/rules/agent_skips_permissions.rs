use super::finding::{Check, Findings, Rule};
use crate::model::{Answers, Container, Severity};

pub const RULE: Rule = Rule {
    id: "agent-skips-permissions",
    step: 5,
    title: "An agent acts without asking, in a container that is open",
    why: "With its prompts off, the container is all that stands between a prompt injection \
        and your data.",
    when: "Severity follows the five answers: high if the container can both read the host's \
        credentials and reach any host, medium for either, and low if one of them is \
        unknown. If it can do neither, this is a note.",
    fix: "Close what the five answers show first, or leave the prompts on.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let Answers {
        root,
        network,
        credentials,
        ..
    } = &container.answers;
    let (severity, but) = match (network.is_yes(), credentials.is_yes()) {
        (true, true) => (
            Severity::High,
            "it can send the host's credentials to any host",
        ),
        (true, false) => (Severity::Medium, "outbound traffic is open"),
        (false, true) => (Severity::Medium, "it can read the host's credentials"),
        _ if root.is_yes() && !network.is_no() => (Severity::Low, "it can become root"),
        _ if network.is_no() && credentials.is_no() => {
            (Severity::Info, "only the container holds it")
        }
        _ => (Severity::Low, "the container is not known to hold it"),
    };
    let cause = [network, credentials]
        .into_iter()
        .find(|answer| answer.is_yes());
    for setting in &container.unattended {
        let what = if setting.is_grant {
            "the agent has a broad grant to run commands without asking"
        } else {
            "the agent's permission prompts are off"
        };
        findings
            .add(severity, setting.span, format!("{what}, and {but}"))
            .also(
                cause.and_then(|answer| answer.chain.span()),
                cause.map_or("", |answer| &answer.chain.summary),
            );
    }
}
