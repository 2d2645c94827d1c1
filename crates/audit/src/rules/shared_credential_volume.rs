use super::finding::{Check, Findings, Rule};
use crate::catalog::host_paths;
use crate::model::{Container, MountSource, Severity};

pub const RULE: Rule = Rule {
    id: "shared-credential-volume",
    step: 6,
    title: "A volume with credentials is shared between projects",
    why: "Every container that names the volume gets it. One compromised project reads the \
          tokens of all, and plants settings for them.",
    when: "",
    fix: "Put `${devcontainerId}` in the name, or in Compose remove `name` and `external`.",
    stricter_in_production: false,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for mount in &container.mounts {
        let MountSource::Volume { shared: Some(span) } = mount.source else {
            continue;
        };
        if let Some(what) = host_paths::credentials_in_container(&mount.target) {
            findings
                .add(
                    Severity::Medium,
                    span,
                    format!("this volume holds {what}, and has the same name in every project"),
                )
                .via(&mount.via)
                .also(mount.span, "mounted here");
        }
    }
}
