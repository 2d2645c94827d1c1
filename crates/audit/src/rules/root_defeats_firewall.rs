use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Mode, Severity, Via};

pub const RULE: Rule = Rule {
    id: "root-defeats-firewall",
    step: 5,
    title: "The user is root, and can remove the firewall",
    why: "A firewall inside the container binds only users who cannot change it. A privileged \
          container's Docker daemon makes its users root too.",
    when: "",
    fix: "Work as an unprivileged user in an unprivileged container, or filter traffic outside \
          the container.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let Some(grant) = container
        .net_admin()
        .filter(|_| container.firewall.mode == Mode::Strict && container.is_workplace())
    else {
        return;
    };
    let daemon = container
        .privileged
        .as_ref()
        .filter(|grant| grant.via != Via::Project);
    if let Some(root) = container.root() {
        findings
            .add(
                Severity::High,
                root,
                "the container's user is root, and can remove its own firewall",
            )
            .also(grant.span, "root may change the rules");
    } else if let Some(daemon) = daemon {
        findings.add(Severity::High, daemon.span, "the container's own Docker daemon lets its user become root and remove the firewall").via(&daemon.via);
    }
}
