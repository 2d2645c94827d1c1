use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "apparmor-disabled",
    step: 5,
    title: "AppArmor or SELinux confinement is off",
    why: "These keep a container from mounting filesystems and from writing to sensitive parts \
          of `/proc` and `/sys`.",
    when: "",
    fix: "Remove the option, or use a profile that allows only what is needed.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for option in &container.security_options {
        let (severity, what) = match option.value.replace(':', "=").as_str() {
            "apparmor=unconfined" => (Severity::Medium, "AppArmor"),
            "systempaths=unconfined" => (Severity::Medium, "the masking of `/proc` and `/sys`"),
            other if other.starts_with("unmask=") => {
                (Severity::Medium, "the masking of `/proc` and `/sys`")
            }
            "label=disable" | "label=type=spc_t" | "label=type=container_runtime_t" => {
                (Severity::Low, "SELinux labelling")
            }
            _ => continue,
        };
        findings
            .add(severity, option.span, format!("{what} is off"))
            .via(&option.via);
    }
}
