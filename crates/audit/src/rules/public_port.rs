use super::finding::{Check, Edit, Findings, Rule};
use super::passwords::weak_password_of;
use crate::catalog::images;
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "public-port",
    step: 4,
    title: "A port is published on every interface",
    why: "Anyone on the same network can connect, and Docker's rules come before the host's own \
          firewall.",
    when: "Outside a dev container, where serving may be the purpose, this is low.",
    fix: "Put `127.0.0.1:` before the port, or use `forwardPorts`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let for_development = findings
        .project
        .group_of(container)
        .first()
        .is_some_and(Container::is_dev)
        || container.is_workplace();
    let password = weak_password_of(findings.project, container).filter(|_| !container.is_dev());
    for port in container
        .ports
        .iter()
        .filter(|port| port.public && images::database_on(container, port).is_none())
    {
        let is_remote_control = matches!(
            port.target.as_str(),
            "22" | "2222" | "2375" | "2376" | "5678" | "5900" | "5901" | "6080" | "9222" | "9229"
        );

        let severity = Severity::Low
            .raised_if(for_development)
            .raised_if(is_remote_control || password.is_some());
        let what = if port.target == "*" {
            "every exposed port".to_owned()
        } else {
            format!("port {}", port.target)
        };
        findings
            .add(
                severity,
                port.span,
                format!(
                    "{what} of `{}` is published on every interface",
                    container.name
                ),
            )
            .also(password, "and its password is easy to guess")
            .edit = port
            .to_loopback
            .clone()
            .filter(|_| for_development)
            .map(Edit::Replace);
    }
}
