use super::{Check, Rule};
use crate::catalog::secrets;
use crate::container::Container;
use crate::finding::{Findings, Severity};
use crate::fix::Edit;

pub const RULE: Rule = Rule {
    id: "public-database",
    step: 4,
    title: "A database is published on every interface",
    why: "Anyone on the same network can connect to it. With a default password, or none, they \
          are in.",
    when: "",
    fix: "Put `127.0.0.1:` before the port, or remove it: other services reach the database by \
          its name.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for port in container.ports.iter().filter(|port| port.public) {
        let Some(database) = container.database_on(port) else {
            continue;
        };
        let weak = findings.project.weak_password_of(container).or(container
            .passwordless_switch()
            .map(|variable| variable.name.span));
        let mentions_password = container.variables.iter().any(|variable| {
            secrets::names_secret(&variable.name.value)
                || variable.name.value.ends_with("PASSWORD_FILE")
                || variable.value.value.contains("requirepass")
        }) || container.machine.trace.invocations().any(|run| {
            run.words()
                .any(|word| word.contains("requirepass") || word.ends_with(".conf"))
        });
        let starts_open = matches!(
            database,
            "Redis" | "Valkey" | "Memcached" | "MongoDB" | "Qdrant"
        ) && !mentions_password;
        let how = match (weak, starts_open) {
            (Some(_), _) => ", with a password that is easy to guess or none",
            (None, true) => ", with no password",
            (None, false) => "",
        };
        findings
            .add(
                Severity::Medium.raised_if(!how.is_empty()),
                port.span,
                format!("{database} is published on every interface{how}"),
            )
            .also(weak, "the password")
            .edit = port.to_loopback.clone().map(Edit::Replace);
    }
}
