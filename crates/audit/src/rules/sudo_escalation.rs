use super::finding::{Check, Findings, Rule};
use crate::catalog::commands;
use crate::model::{Container, Means, Mode, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "sudo-escalation",
    step: 5,
    title: "A narrow sudo rule gives full root",
    why: "The rule names one command, but the caller controls what that command runs: through \
          its environment, its arguments or its file.",
    when: "",
    fix: "Remove `SETENV` and wildcards, fix the arguments in the rule, and keep the program \
        where only root can write it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    // Beside a rule for everything, only what would outlast its removal is worth a finding.
    let has_everything = container.sudo.iter().any(|rule| rule.allows_everything());
    let severity = Severity::Medium
        .raised_if(container.agent.is_some() || container.firewall.mode == Mode::Strict);
    let capability = container
        .net_admin()
        .filter(|_| container.firewall.mode == Mode::Strict);
    for way in container
        .escalations
        .iter()
        .filter(|way| way.means == Means::SudoCommand && (way.certain || !has_everything))
    {
        // A script from elsewhere may well ignore its arguments, and iptables has a rule of its own.
        let rule = container
            .sudo
            .iter()
            .find(|rule| Some(rule.span) == way.chain.span());
        let name = rule.map_or("", |rule| paths::name(rule.program()));
        if !way.certain
            && (name.contains('.') || name.contains("firewall") || commands::changes_firewall(name))
        {
            continue;
        }
        findings
            .add_chain(
                if way.certain {
                    severity
                } else {
                    Severity::Medium
                },
                &way.chain,
            )
            .also(
                capability.map(|grant| grant.span),
                "and root may change the firewall",
            )
            .uncertain_if(!way.certain);
    }
}
