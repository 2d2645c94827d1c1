use super::finding::{Check, Edit, Findings, Rule};
use super::passwords::weak_password_of;
use crate::catalog::{images, secrets};
use crate::model::{Container, Severity, Variable};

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
    let switch = container
        .passwordless_switch()
        .map(|variable| variable.name.span);
    let weak = weak_password_of(findings.project, container).or(switch);
    let has_password = may_set_password(container);
    for port in container.ports.iter().filter(|port| port.public) {
        let Some(database) = images::database_on(container, port) else {
            continue;
        };
        // In a dev container, the port alone does not show that a database runs there.
        let is_guess = container.is_dev();
        let starts_open = matches!(
            database,
            "Redis" | "Valkey" | "Memcached" | "MongoDB" | "Qdrant"
        ) && !has_password
            && !is_guess;
        let how = match weak {
            Some(_) if weak != switch => ", with a password that is easy to guess",
            _ if starts_open || switch.is_some() => ", with no password",
            _ => "",
        };
        findings
            .add(
                Severity::Medium.raised_if(!how.is_empty()),
                port.span,
                format!("{database} is published on every interface{how}"),
            )
            .also(weak, "set here")
            .uncertain_if(is_guess)
            .edit = port.to_loopback.clone().map(Edit::Replace);
    }
}

fn may_set_password(container: &Container) -> bool {
    let is_option = |word: &str| word.contains("requirepass") || word.ends_with(".conf");
    let is_setting = |variable: &Variable| {
        secrets::names_secret(variable.name.value.trim_end_matches("_FILE"))
            || is_option(&variable.value.value)
    };
    container.variables.iter().any(is_setting)
        || container
            .machine
            .trace
            .invocations()
            .any(|run| run.words().any(is_option))
}
