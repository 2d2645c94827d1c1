//! Works out what loaded containers would do: what they run at the start, and what they then allow.

mod agent;
mod answers;
mod asides;
pub mod credentials;
mod edits;
mod engine_filter;
pub mod exposure;
mod firewall;
mod guards;
mod host_ports;
mod lifecycle;
mod mcp;
mod network;
mod planted;
mod possible_root;
mod proxy;
mod relay;
mod root;
mod setup_job;
mod side_jobs;
mod steering;
mod sudo;
mod trial;
mod unread_root;

use crate::load::discover::Found;
use crate::loader::Loader;
use crate::model::{Container, Place};
use crate::paths;

pub fn containers(
    loader: &mut Loader,
    groups: Vec<Vec<Container>>,
    found: &Found,
) -> Vec<Container> {
    let mut containers = Vec::new();
    for mut group in groups {
        lifecycle::start(loader, &mut group, found);
        containers.extend(group);
    }
    relay::apply(loader, &mut containers);
    asides::mark(&mut containers);
    for container in &mut containers {
        container.answers = answers::of(container);
    }
    let has_agent =
        |container: &&mut Container| container.agent.is_some() && container.aside.is_none();
    if let Some(container) = containers.iter_mut().find(has_agent) {
        mcp::install(loader, container, found);
    }
    if loader.exhausted() {
        loader.broken(
            Place::Project,
            "the project is past the auditor's limits; audit its folders one at a time",
        );
    }
    let by_content = std::mem::take(&mut loader.rule_scripts);
    for script in found.firewall_scripts.iter().chain(&by_content) {
        if !containers
            .iter()
            .flat_map(|container| container.machine.trace.opened())
            .any(|opened| {
                opened
                    .file
                    .as_ref()
                    .is_some_and(|file| file.path == *script)
            })
            && !containers.iter().any(|container| {
                container.firewall.unused_script.is_some_and(|span| {
                    paths::name(loader.sources.path(span)) == paths::name(script)
                })
            })
        {
            loader.gap_at(
                2,
                Place::Path(script.clone()),
                "no container was found to use this script",
            );
        }
    }
    containers
}
