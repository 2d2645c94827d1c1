//! What a project does well. Each needs evidence: a missing finding alone is not enough.

use std::collections::BTreeSet;

use super::egress;
use crate::catalog::images::Reference;
use crate::model::{Container, EVERY_STEP, Mode, Project, Tracking};

pub fn observed(project: &Project) -> Vec<String> {
    let mut practices = Vec::new();
    for container in project
        .containers
        .iter()
        .filter(|container| !container.is_one_off())
    {
        let good = of_container(container);
        practices.extend(
            good.iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, what)| format!("`{}` {what}.", container.name)),
        );
    }
    let ignored = project
        .env_files
        .iter()
        .filter(|file| matches!(file.git, Tracking::Ignored));
    practices.extend(ignored.map(|file| format!("Git ignores `{}`.", file.path)));
    let mut seen = BTreeSet::new();
    practices.retain(|practice| seen.insert(practice.clone()));
    practices
}

fn of_container(container: &Container) -> [(bool, &'static str); 11] {
    let is_strict =
        egress::describe(container).0 == Mode::Strict && !container.answers.network.is_yes();
    let (filters, has_no_way_up) = (
        is_strict && container.is_filtered(),
        container.answers.root.is_no(),
    );
    let is_read = container.gaps.iter().all(|gap| gap.step != EVERY_STEP);
    [
        (
            container.user().is_some() && has_no_way_up,
            "runs as an unprivileged user",
        ),
        (
            !container.sudo.is_empty() && has_no_way_up,
            "limits sudo to named commands",
        ),
        (filters, "refuses outbound traffic by default"),
        (
            filters && container.firewall.covers_ipv6,
            "closes IPv6 as well",
        ),
        (
            container.is_isolated() && is_strict,
            "has no direct route to the internet",
        ),
        (
            is_read
                && !container.ports.is_empty()
                && container.ports.iter().all(|port| !port.public),
            "publishes no port on every interface",
        ),
        (
            !container.images.is_empty()
                && container
                    .images
                    .iter()
                    .all(|image| Reference::parse(&image.value).has_digest),
            "pins its images by digest",
        ),
        (
            !container.features.is_empty()
                && container.features.iter().all(|feature| feature.locked),
            "locks its features",
        ),
        (
            container.memory_limit.is_some() && container.task_limit.is_some(),
            "limits memory and processes",
        ),
        (
            container.no_new_privileges() && has_no_way_up,
            "cannot gain privileges",
        ),
        (
            is_read && container.drops_all_capabilities && container.privileged.is_none(),
            "drops Docker's default capabilities",
        ),
    ]
}
