//! A Compose service's networks, ports and host names.

use super::declarations::{external, shared};
use super::variables::pairs;
use crate::load::compose_model::{Model, Service, Setting};
use crate::load::{port, run_args};
use crate::loader::Loader;
use crate::model::{Container, Network, Port};
use crate::source::Text;
use crate::syntax::tree::{Node, is_true};

pub fn apply(loader: &mut Loader, container: &mut Container, service: &Service, model: &Model) {
    container.host_aliases = service
        .all("extra_hosts")
        .flat_map(|setting| {
            setting
                .node
                .items()
                .iter()
                .chain(setting.node.entries().iter().map(|(_, address)| address))
        })
        .filter_map(|item| model.text(item))
        .collect();
    container.ports = service
        .items("ports")
        .map(|item| published(loader, item, model))
        .collect();
    let mode = service
        .last("network_mode")
        .and_then(|setting| model.text(&setting.node));
    container.network_mode = mode
        .clone()
        .filter(|mode| !run_args::is_own_network(&mode.value));
    if let Some(mode) = mode
        .as_ref()
        .filter(|mode| mode.value.contains("allow_host_loopback=true"))
    {
        container
            .host_aliases
            .push(Text::new("host-gateway", mode.span));
    }
    container.networks = match mode {
        None => networks(service, model),
        Some(mode) => {
            Vec::from_iter(run_args::is_own_network(&mode.value).then(|| run_args::network(mode)))
        }
    };
    for (name, value) in service
        .all("sysctls")
        .flat_map(|setting| pairs(&setting.node, model))
    {
        container.set_sysctl(
            &name.value,
            &value.map(|(value, _)| value.value).unwrap_or_default(),
        );
    }
}

fn published(loader: &mut Loader, item: &Node, model: &Model) -> Port {
    if let Some(short) = model.text(item) {
        return port::parse(loader, &short);
    }
    let field = |key| item.get(key).and_then(|node| model.text(node));
    let target = field("target").unwrap_or(Text::new("", item.span));
    let address = field("host_ip").map_or("0.0.0.0".to_owned(), |address| address.value);
    let span = field("published").map_or(target.span, |published| published.span);
    Port {
        to_loopback: None,
        ..port::parse(
            loader,
            &Text::new(format!("{address}::{}", target.value), span),
        )
    }
}

fn networks(service: &Service, model: &Model) -> Vec<Network> {
    let listed = |setting: &Setting| match setting.node.is_map() {
        true => setting
            .node
            .entries()
            .iter()
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>(),
        false => setting
            .node
            .items()
            .iter()
            .filter_map(|item| model.text(item))
            .collect(),
    };
    let mut names: Vec<_> = service.all("networks").flat_map(listed).collect();
    if names.is_empty() {
        names.push(Text::new("default", service.name.span));
    }
    let network = |name: Text| {
        let declared = model.declared(&model.networks, &name.value);
        // An external network is as its maker set it up.
        let internal = declared
            .filter(|_| external(declared).is_none())
            .and_then(|network| model.text(network.get("internal")?))
            .is_some_and(|flag| is_true(&flag.value));
        Network {
            name,
            internal,
            shared: shared(declared),
            external: external(declared).is_some(),
        }
    };
    names.into_iter().map(network).collect()
}
