//! What a project does well. Each needs evidence: a missing finding alone is not enough.

use std::collections::BTreeSet;

use crate::catalog::images::Reference;
use crate::model::{Container, Mode, Project, Tracking};
use crate::rules::finding::Judged;

pub fn observed(project: &Project, judged: &Judged) -> Vec<String> {
    let raised: BTreeSet<_> = judged
        .findings
        .iter()
        .chain(judged.ignored.iter().map(|(finding, _)| finding))
        .map(|finding| finding.rule.id)
        .collect();
    let mut practices = Vec::new();
    for container in &project.containers {
        let good = of_container(container, &raised);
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

fn of_container(container: &Container, raised: &BTreeSet<&str>) -> [(bool, &'static str); 11] {
    let filters = container.firewall.mode == Mode::Strict && container.net_admin().is_some();
    let has_no_way_up = container.way_to_root().is_none();
    [
        (
            container.user().is_some() && has_no_way_up,
            "runs as an unprivileged user",
        ),
        (
            !container.sudo.is_empty() && has_no_way_up && !raised.contains("sudo-escalation"),
            "limits sudo to named commands",
        ),
        (filters, "refuses outbound traffic by default"),
        (
            filters && container.firewall.covers_ipv6,
            "closes IPv6 as well",
        ),
        (container.is_isolated(), "has no route to the internet"),
        (
            !container.ports.is_empty() && container.ports.iter().all(|port| !port.public),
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
            container.limits_memory && container.limits_tasks,
            "limits memory and processes",
        ),
        (container.no_new_privileges(), "cannot gain privileges"),
        (
            container.drops_all_capabilities && container.privileged.is_none(),
            "drops Docker's default capabilities",
        ),
    ]
}
