use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "host-namespace",
    step: 5,
    title: "The container shares a namespace with the host",
    why: "The container sees that part of the host as its own: its processes, its shared memory \
          or its users.",
    when: "",
    fix: "Remove the option. For more shared memory, set `shm_size` instead.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for namespace in &container.host_namespaces {
        let severity = match namespace.value.as_str() {
            "pid" => Severity::High,
            "uts" => Severity::Low,
            _ => Severity::Medium,
        };
        findings.add(
            severity,
            namespace.span,
            format!(
                "the container shares the host's {} namespace",
                namespace.value
            ),
        );
    }
}
