use super::finding::{Check, Edit, Findings, Rule};
use super::passwords::weak_password_of;
use crate::catalog::images;
use crate::limits;
use crate::model::Use;
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "public-port",
    step: 4,
    title: "A port is published on every interface",
    why: "Anyone on the same network can connect, and Docker's rules come before the host's own \
          firewall.",
    when: "Outside a dev container, where serving may be the purpose, this is low. A launcher's \
           relay counts too, and so does a server on the host's network.",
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
    for relay in container
        .host_uses
        .iter()
        .filter(|used| used.kind == Use::Serves)
    {
        findings
            .add(
                Severity::High,
                relay.path.span,
                "the launcher relays a socket of the host to a port on every interface",
            )
            .fix("Add `bind=127.0.0.1` to the listening address.");
    }
    if let Some(mode) = container
        .network_mode_is("host")
        .filter(|_| for_development)
    {
        let is_public = |word: &str| {
            word.split('=')
                .next_back()
                .is_some_and(|address| address.starts_with("0.0.0.0") && !address.contains('/'))
        };
        let servers = container
            .machine
            .trace
            .invocations()
            .filter(|run| run.phase.is_live() && run.words().any(is_public));
        for server in servers.take(limits::LAUNCHES) {
            let is_open = server
                .option(&["--auth"])
                .is_some_and(|kind| kind.text == "none")
                || ["-nopw", "--no-auth", "--without-connection-token"]
                    .iter()
                    .any(|option| server.has(option));
            let but = if is_open {
                ", and asks for no password"
            } else {
                ""
            };
            findings
                .add(
                    if is_open {
                        Severity::Critical
                    } else {
                        Severity::Medium
                    },
                    server.span,
                    format!(
                        "`{}` listens on every interface of the host{but}",
                        server.name
                    ),
                )
                .also(mode, "the network is the host's")
                .fix("Listen on `127.0.0.1`.");
        }
    }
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
