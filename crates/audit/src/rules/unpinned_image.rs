use super::finding::{Check, Findings, Rule};
use crate::catalog::images::Reference;
use crate::model::{Container, Severity};
use crate::syntax::interpolate::is_symbolic;

pub const RULE: Rule = Rule {
    id: "unpinned-image",
    step: 8,
    title: "An image is not pinned",
    why: "The next pull may bring different software, with no change in the project to review.",
    when: "A tag without a digest is a note. Without an agent, it is reported only with `--pedantic` or \
           `--production`.",
    fix: "Name a version, and add its digest: `image:1.2@sha256:...`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for image in container
        .images
        .iter()
        .filter(|image| !is_symbolic(&image.value))
    {
        let reference = Reference::parse(&image.value);
        match reference.tag {
            _ if reference.has_digest => {}
            None
            | Some(
                "latest" | "main" | "master" | "edge" | "nightly" | "stable" | "lts" | "alpine"
                | "slim" | "dev" | "current" | "rolling" | "ubuntu" | "debian" | "stable-slim"
                | "lts-slim" | "current-slim" | "lts-alpine",
            ) => {
                findings.add(
                    Severity::Low,
                    image.span,
                    format!("`{}` is whatever was published last", image.value),
                );
            }
            Some(_)
                if container.agent.is_some()
                    || findings.options.pedantic
                    || findings.options.production =>
            {
                findings.add(
                    Severity::Info,
                    image.span,
                    format!("the tag of `{}` can be moved", image.value),
                );
            }
            Some(_) => {}
        }
    }
}
