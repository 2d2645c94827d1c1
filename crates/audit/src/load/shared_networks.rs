//! Compose's external networks, where a launcher or another Compose file makes them internal.

use std::collections::HashMap;

use super::engine_call;
use super::launcher::Launcher;
use crate::catalog::engines::Verb;
use crate::limits;
use crate::model::{Container, Gap, Place};

/// Applies a launcher's `network create --internal` to the external networks of Compose files.
pub fn mark_created(launchers: &[Launcher], groups: &mut [Vec<Container>]) {
    let creations = launchers
        .iter()
        .flat_map(|launcher| engine_call::all(&launcher.by_default, Verb::CreateNetwork));
    let created: Vec<_> = creations
        .take(limits::LAUNCHES)
        .filter_map(|(run, words)| Some((&words.last()?.text, run.has("--internal"))))
        .collect();
    let services = groups
        .iter_mut()
        .flatten()
        .filter(|container| container.launch.is_none());
    for network in services
        .flat_map(|service| &mut service.networks)
        .filter(|network| network.external)
    {
        // The real name often has the instance's before the one that the file uses.
        let mut own = created
            .iter()
            .filter(|(name, _)| {
                name.strip_suffix(&network.name.value)
                    .is_some_and(|start| start.is_empty() || start.ends_with(['_', '-']))
            })
            .peekable();
        if own.peek().is_some() && own.all(|(_, internal)| *internal) {
            (network.internal, network.shared) = (true, None);
        }
    }
}

/// Makes one group of the two, so that the proxy in one counts as a neighbour of the other.
pub fn join(groups: &mut [Vec<Container>]) {
    let mut owners = HashMap::new();
    for (index, group) in groups.iter().enumerate() {
        let networks = group.iter().flat_map(|container| &container.networks);
        for network in networks.filter(|network| network.internal) {
            owners.entry(network.name.value.clone()).or_insert(index);
        }
    }
    for index in 0..groups.len() {
        let mut owner = None;
        let containers = groups.get_mut(index).into_iter().flatten();
        for network in containers.flat_map(|container| &mut container.networks) {
            let declared = owners
                .get(&network.name.value)
                .filter(|other| **other != index);
            if declared.is_some() && network.external && !network.internal {
                (network.internal, network.shared) = (true, None);
                owner = declared.copied();
            }
        }
        if let Some([own, other]) =
            owner.and_then(|owner| groups.get_disjoint_mut([index, owner]).ok())
        {
            // A second project that joins the network finds its proxy gone, and so knows nothing of the way out.
            if other.is_empty() {
                for container in own.iter_mut() {
                    container.gaps.push(Gap {
                        step: 2,
                        place: Place::Span(container.span),
                        reason: "its neighbours in another Compose project were not read"
                            .to_owned(),
                        broken: false,
                    });
                }
            }
            let group = own.first().map_or(0, |first| first.group);
            own.extend(
                other
                    .drain(..)
                    .map(|container| Container { group, ..container }),
            );
        }
    }
}
