use super::finding::{Check, Findings, Rule};
use crate::catalog::images::Reference;
use crate::model::{Container, MountSource, Severity};
use crate::paths;

pub const RULE: Rule = Rule {
    id: "database-bind-mount",
    step: 6,
    title: "A database keeps its data in a folder of the host",
    why: "The files can be read without the password, by the host and by any container that \
          mounts the project, and they are easily committed.",
    when: "",
    fix: "Use a named volume.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    const DATA: &str = "/var/lib/postgresql /var/lib/mysql /data/db /var/opt/mssql \
    /usr/share/elasticsearch/data /var/lib/cassandra /var/lib/clickhouse \
    /var/lib/rabbitmq";
    let is_database = container
        .base
        .as_ref()
        .is_some_and(|base| Reference::parse(&base.value).database().is_some());
    for mount in container
        .mounts
        .iter()
        .filter(|mount| mount.host_path().is_some() && !mount.read_only)
    {
        if DATA
            .split_whitespace()
            .any(|folder| paths::below(&mount.target, folder).is_some())
            || is_database && mount.target == "/data"
        {
            findings.add(
                Severity::Low.raised_if(matches!(mount.source, MountSource::Project(_))),
                mount.span,
                format!("the data of `{}` is on a bind mount", container.name),
            );
        }
    }
}
