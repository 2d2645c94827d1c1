use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};
use crate::syntax::words::contains_any;

pub const RULE: Rule = Rule {
    id: "network-not-internal",
    step: 7,
    title: "A network that looks isolated is not",
    why: "Only `internal: true` removes a network's route out. Its name does nothing, and \
          neither does it help while the container is on another network too.",
    when: "",
    fix: "Set `internal: true` on every network of the container, and reach the outside through \
          a proxy.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let is_sandbox = container.is_workplace();
    let has_internal = container.networks.iter().any(|network| network.internal);
    for network in container
        .networks
        .iter()
        .filter(|network| !network.internal && container.has_open_egress())
    {
        let name = &network.name;
        // A proxy's way out is named so, whatever else is in its name.
        if !is_sandbox && contains_any(&name.value, "egress external outbound public") {
            continue;
        }
        if [
            "internal",
            "isolated",
            "private",
            "sandbox",
            "offline",
            "restricted",
        ]
        .iter()
        .any(|word| name.value.split(['-', '_']).any(|part| part == *word))
        {
            findings.add(
                Severity::Low.raised_if(is_sandbox),
                name.span,
                format!(
                    "the network `{}` is not `internal`, so it isolates nothing",
                    name.value
                ),
            );
        } else if has_internal && is_sandbox {
            findings.add(
                Severity::Medium,
                name.span,
                format!(
                    "the container is on an internal network, but `{}` gives it a way out",
                    name.value
                ),
            );
        }
    }
}
