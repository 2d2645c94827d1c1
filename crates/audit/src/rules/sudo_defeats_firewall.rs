use super::finding::{Check, Findings, Rule};
use crate::catalog::commands;
use crate::model::{Container, Mode, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "sudo-defeats-firewall",
    step: 5,
    title: "The user can remove the firewall with sudo",
    why: "The capability that sets the firewall up also takes it down. One `sudo iptables -F` \
          ends the restriction.",
    when: "If nothing runs the firewall's script yet, this is medium.",
    fix: "Allow only the firewall script in sudoers, and delete the rule that allows everything.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let firewall = &container.firewall;
    let is_on = firewall.mode == Mode::Strict || firewall.unread_call.is_some();
    let Some(grant) = container
        .net_admin()
        .filter(|_| is_on || firewall.unused_script.and(firewall.decided_at).is_some())
    else {
        return;
    };
    for rule in container.sudo.iter().filter(|rule| {
        rule.allows_everything()
            || commands::changes_firewall(paths::name(rule.program())) && rule.has_open_arguments()
    }) {
        findings
            .add(
                Severity::Medium.raised_if(is_on),
                rule.span,
                if is_on {
                    "the container's user can remove its own firewall"
                } else {
                    "the container's user could remove the firewall, if its script were run"
                },
            )
            .label(if rule.allows_everything() {
                "any command as root"
            } else {
                "any rule change as root"
            })
            .via(&rule.via)
            .also(grant.span, "and root may change the rules");
    }
}
