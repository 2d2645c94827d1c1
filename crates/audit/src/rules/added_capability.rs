use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "added-capability",
    step: 5,
    title: "The container has an extra capability",
    why: "Each capability opens a part of the kernel that Docker keeps closed.",
    when: "`NET_ADMIN` and `NET_RAW` are not reported where a firewall or a gateway needs them.",
    fix: "Remove the capability, unless a tool in the container needs it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let has_firewall = container.firewall.exists() || container.egress.is_gateway;
    for grant in &container.capabilities {
        let (severity, allows) = match grant.value.as_str() {
            "NET_ADMIN" if has_firewall => continue,
            // Docker grants these anyway, so naming them is part of dropping the rest.
            "NET_RAW" | "CHOWN" | "DAC_OVERRIDE" | "FOWNER" | "FSETID" | "KILL" | "SETGID"
            | "SETUID" | "SETPCAP" | "SETFCAP" | "NET_BIND_SERVICE" | "SYS_CHROOT" | "MKNOD"
            | "AUDIT_WRITE" => continue,
            "ALL" => (Severity::High, "everything that root can do on the host"),
            "SYS_ADMIN" => (
                Severity::High,
                "mounts, and most known ways out of a container",
            ),
            "SYS_MODULE" | "SYS_RAWIO" | "SYS_BOOT" | "BPF" => {
                (Severity::High, "changes to the host's kernel")
            }
            "DAC_READ_SEARCH" => (Severity::High, "reading the host's files by handle"),
            "SYS_PTRACE"
                if container
                    .host_namespaces
                    .iter()
                    .any(|namespace| namespace.value == "pid") =>
            {
                (Severity::Critical, "control of the host's processes")
            }
            "SYS_PTRACE" => (Severity::Low, "control of other processes in the container"),
            "NET_ADMIN" if container.network_mode_is("host").is_some() => {
                (Severity::High, "changes to the host's routes and firewall")
            }
            "NET_ADMIN" => (
                Severity::Low,
                "changes to routes and rules, and no firewall needs it",
            ),
            _ => (Severity::Low, "more than a container usually needs"),
        };
        findings
            .add(
                severity,
                grant.span,
                format!("`{}` allows {allows}", grant.value),
            )
            .via(&grant.via);
    }
}
