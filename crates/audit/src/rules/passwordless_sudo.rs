use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, MountSource, Severity, Via};

pub const RULE: Rule = Rule {
    id: "passwordless-sudo",
    step: 5,
    title: "The user can become root without a password",
    why: "The unprivileged user is root in all but name.",
    when: "Without an agent, the rule that an official image or feature brings is reported only \
          with `--pedantic` or `--production`.",
    fix: "Delete the sudoers rule, limit it to fixed commands, or set `no-new-privileges`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for account in &container.other_sudoers {
        let severity = Severity::Low.raised_if(container.agent.is_some());
        let message = format!("`{}` can run any command as root", account.value);
        findings.add(severity, account.span, message);
    }
    let firewall = &container.firewall;
    if (firewall.mode == Mode::Strict || firewall.unread_call.is_some())
        && container.net_admin().is_some()
    {
        return;
    }
    // Root can leave set-user-ID files on the host, or take the place of a proxy beside it.
    let writes_host = container
        .mounts
        .iter()
        .any(|mount| matches!(mount.source, MountSource::Host(_)) && !mount.read_only);
    let has_more_to_gain = writes_host
        || container
            .egress
            .proxies
            .iter()
            .any(|proxy| proxy.service == container.name);
    let reports_stock =
        container.agent.is_some() || findings.options.pedantic || findings.options.production;
    for rule in container
        .sudo
        .iter()
        .filter(|rule| rule.allows_everything() && (reports_stock || rule.via == Via::Project))
    {
        findings
            .add(
                Severity::Low
                    .raised_if(container.agent.is_some())
                    .raised_if(container.agent.is_some() && has_more_to_gain),
                rule.span,
                format!("`{}` can run any command as root", container.user_name()),
            )
            .via(&rule.via);
    }
}
