use super::finding::{Check, Findings, Rule};
use crate::catalog::features::{self, Publisher};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "third-party-feature",
    step: 10,
    title: "A feature is from a third party",
    why: "Its install script runs as root in the build, and its metadata can add mounts and \
          privileges. A digest or a lockfile limits that to the version that you reviewed.",
    when: "",
    fix: "Review the feature and pin it with a digest or `devcontainer-lock.json`, or install \
          the tool in the Dockerfile.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for feature in &container.features {
        let id = &feature.id;
        let pinned = feature.locked || id.value.contains("@sha256:");
        let (severity, who) = match features::publisher(&id.value) {
            Publisher::Individual => (Severity::Low.raised_if(!pinned), "a third party"),
            Publisher::Community => (
                Severity::Info.raised_if(!pinned),
                "a community collection, not the official one",
            ),
            _ => continue,
        };
        findings.add(
            severity,
            id.span,
            format!(
                "the feature `{}` is from {who}{}",
                features::short_name(&id.value),
                if pinned {
                    ""
                } else {
                    ", and can change at any time"
                }
            ),
        );
    }
}
