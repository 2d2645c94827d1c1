use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-lacks-capability",
    step: 2,
    title: "The firewall cannot be set up",
    why: "iptables needs `NET_ADMIN`, which Docker does not grant by default. The script fails \
          and the container runs with no rules.",
    when: "So it does if it needs sudo, and `no-new-privileges` is set.",
    fix: "Add `NET_ADMIN` with `capAdd` or `cap_add`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if let Some(option) = container.firewall.barred {
        findings
            .add(Severity::High, option, "`no-new-privileges` stops sudo, so the firewall's script cannot set any rule")
            .also(container.firewall.decided_at, "this would fail")
            .fix("Start the container as root, set the firewall up in its entrypoint, and then change user.");
    }
    if container.firewall.mode == Mode::Strict
        && container.lacks_net_admin()
        && let Some(rule) = container.firewall.decided_at
    {
        findings
            .add(
                Severity::High,
                container.span,
                "the container lacks `NET_ADMIN`, so its firewall script cannot set any rule",
            )
            .also(rule, "this would fail");
    }
}
