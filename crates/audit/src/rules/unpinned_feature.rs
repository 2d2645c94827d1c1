use super::finding::{Check, Findings, Rule};
use crate::catalog::features::{self, Publisher};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "unpinned-feature",
    step: 10,
    title: "A feature is not pinned",
    why: "The next build may run a different install script as root.",
    when: "A version tag without a digest or lockfile is reported only with `--pedantic` or \
          `--production`.",
    fix: "Use the full id with a version, and commit `devcontainer-lock.json`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for feature in container
        .features
        .iter()
        .filter(|feature| !feature.locked && !feature.id.value.contains("@sha256:"))
    {
        let (id, name) = (&feature.id, features::short_name(&feature.id.value));
        let (severity, message) = match (features::publisher(&id.value), features::tag(&id.value)) {
            (Publisher::Local, _) => continue,
            (Publisher::Legacy, _) => (
                Severity::Low,
                format!("`{name}` is a deprecated short id, which cannot be pinned"),
            ),
            (_, None | Some("latest")) => (
                Severity::Low,
                format!("the feature `{name}` has no version"),
            ),
            _ if findings.options.pedantic || findings.options.production => (
                Severity::Info,
                format!("the tag of the feature `{name}` can be moved"),
            ),
            _ => continue,
        };
        findings.add(severity, id.span, message);
    }
}
