use super::finding::{Check, Findings, Rule};
use crate::catalog::images::Reference;
use crate::model::{Container, Severity};
use crate::syntax::interpolate::is_symbolic;

pub const RULE: Rule = Rule {
    id: "unofficial-image",
    step: 8,
    title: "An image is from an unknown publisher",
    why: "It is neither one of Docker's official images nor from a known maker of software, and \
          no digest fixes its content. Its publisher decides what runs.",
    when: "",
    fix: "Build on an official image, or review this one and pin its digest.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for image in &container.images {
        let reference = Reference::parse(&image.value);
        if !reference.is_official() && !reference.has_digest && !is_symbolic(reference.repository) {
            findings
                .add(
                    Severity::Info.raised_if(container.agent.is_some()),
                    image.span,
                    format!(
                        "the publisher of `{}` is not a known one",
                        reference.repository
                    ),
                )
                .uncertain_if(true);
        }
    }
}
