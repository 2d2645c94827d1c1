use super::finding::{Check, Findings, Rule};
use crate::catalog::host_paths;
use crate::model::Container;

pub const RULE: Rule = Rule {
    id: "host-socket",
    step: 6,
    title: "The container can use a socket of the host's session",
    why: "Through these sockets the container acts as you on the host: it reads the screen, \
          types, signs with your keys or starts programs.",
    when: "A key agent is high if a coding agent can use it to reach any host.",
    fix: "Remove the mount, or give the container a display or agent of its own.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for mount in &container.mounts {
        if let Some((severity, what)) = mount.host_path().and_then(host_paths::socket) {
            findings
                .add(
                    severity.raised_if(
                        what.contains("your keys")
                            && container.agent.is_some()
                            && container.answers.network.is_yes(),
                    ),
                    mount.span,
                    format!("this mount gives the container {what}"),
                )
                .via(&mount.via);
        }
    }
}
