use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Severity};

pub const RULE: Rule = Rule {
    id: "firewall-lacks-capability",
    step: 2,
    title: "The firewall cannot be set up",
    why: "iptables needs `NET_ADMIN`, which Docker does not grant by default. The script fails \
          and the container runs with no rules.",
    when: "",
    fix: "Add `NET_ADMIN` with `capAdd` or `cap_add`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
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
