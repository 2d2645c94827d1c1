use super::finding::{Check, Findings, Rule};
use crate::catalog::host_paths;
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "host-device",
    step: 5,
    title: "The container has a device of the host",
    why: "A device exposes its driver to the container. A disk or memory device exposes the \
          host's data.",
    when: "",
    fix: "Pass only the devices that the work needs.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for device in &container.devices {
        let path = device.value.split(':').next().unwrap_or("");
        let holds_data = host_paths::is_disk(&device.value);
        let is_routine = host_paths::is_routine_device(path);
        findings.add(
            Severity::Low.raised_if(!is_routine).raised_if(holds_data),
            device.span,
            format!("the container can use the host's `{path}`"),
        );
    }
}
