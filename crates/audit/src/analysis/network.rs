//! Puts each container's firewall, networks and neighbours together into its way out.

use std::collections::{BTreeMap, HashSet};

use super::edits::{neighbours_edits, own_edits, steered_lookup, sudo_edits};
use super::{exposure, planted, proxy, relay};
use crate::catalog::commands::changes_firewall;
use crate::catalog::images::Reference;
use crate::loader::Loader;
use crate::model::{Chain, Container, Doubt, Event, Firewall, Mode, Mount, Policy, Proxy};
use crate::source::{Span, Text};

/// The container whose network stack this one uses.
fn stack_of(container: &Container) -> &str {
    let mode = container
        .network_mode
        .as_ref()
        .map_or("", |mode| &mode.value);
    let own = container
        .launch
        .as_ref()
        .and(container.engine_name.as_deref())
        .unwrap_or(&container.name);
    mode.strip_prefix("service:")
        .or(mode.strip_prefix("container:"))
        .unwrap_or(own)
}

pub fn mark_shared_stacks(group: &mut [Container]) {
    let joiners = group.iter().filter(|container| {
        container
            .network_mode
            .as_ref()
            .is_some_and(|mode| mode.value.contains(':'))
    });
    let shared: HashSet<_> = joiners
        .map(|container| stack_of(container).to_owned())
        .collect();
    for container in group {
        container.egress.shares_stack = shared.contains(stack_of(container));
    }
}

pub fn connect(loader: &mut Loader, group: &mut [Container]) {
    share_stacks(loader, group);
    let own: Vec<_> = group
        .iter_mut()
        .map(|container| std::mem::take(&mut container.egress.proxies))
        .collect();
    let held: Vec<_> = group
        .iter()
        .map(|other| (held_by(other), relay::passage(other)))
        .collect();
    for index in 0..group.len() {
        let Some(container) = group.get(index) else {
            continue;
        };
        let (mut proxies, mut gateways, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        let (mut inherited, mut custom, mut nearby) = (Vec::new(), Vec::new(), None);
        let (mut engine, mut passage) = (None, None);
        // Only a container that is meant to be confined is worth a look at all its neighbours.
        let is_confined =
            container.is_workplace() || container.is_isolated() || container.is_filtered();
        let admits_neighbours = container.is_workplace()
            && container.is_filtered()
            && container.firewall.admits_neighbours();
        let others = if is_confined {
            0..group.len()
        } else {
            index..index + 1
        };
        loader.spend(others.len());
        let others = if loader.exhausted() { 0..0 } else { others };
        for ((other, its_proxies), (its_credentials, its_passage)) in
            others.filter_map(|other| group.get(other).zip(own.get(other)).zip(held.get(other)))
        {
            let is_self = std::ptr::eq(other, container);
            if !is_self && nearby.is_none() && its_credentials.is_some() && !loader.exhausted() {
                loader.spend(other.mounts.len() + container.mounts.len());
                nearby = its_credentials
                    .clone()
                    .filter(|_| fills_volume(other, container));
            }
            if !is_self && !is_neighbour(container, other) {
                continue;
            }
            if !is_self && serves_engine(other) {
                engine = Some(Text::new(&other.name, other.span));
            }
            for proxy in its_proxies
                .iter()
                .filter(|_| is_self || !other.is_workplace())
            {
                edits.extend(if is_self {
                    own_edits(container, proxy)
                } else {
                    neighbours_edits(container, other, proxy)
                });
                proxies.push(proxy.clone());
                inherited.extend(
                    other
                        .gaps
                        .iter()
                        .filter(|gap| !is_self && gap.step == 2)
                        .cloned(),
                );
            }
            if let Some(file) = other.env_files.iter().find(|file| {
                !is_self && nearby.is_none() && container.can_write(&file.value).is_some()
            }) {
                let summary = format!(
                    "the user may put secrets for `{}` in `{}`, which is in a folder that it mounts",
                    other.name, file.value
                );
                nearby = Some(Chain::new(summary).link(file.span, "meant for the neighbour"));
            }
            let is_unread = |proxy: &Proxy| matches!(proxy.rules.policy, Policy::Unread);
            let is_unread_proxy = its_proxies.iter().any(is_unread);
            let known_gateways = gateways.len();
            let is_database = other
                .base
                .as_ref()
                .is_some_and(|base| Reference::parse(&base.value).database().is_some());
            if !is_self
                && (its_proxies.iter().all(Proxy::is_name_server) || other.is_workplace())
                && !other.is_isolated()
                && !is_database
                && (container.is_isolated() || admits_neighbours && other.has_direct_route())
            {
                gateways.push(Text::new(&other.name, other.span));
            }
            if !is_self && (container.is_isolated() || admits_neighbours) {
                passage = passage.or(*its_passage);
            }
            if !is_self
                && stack_of(other) == stack_of(container)
                && other.net_admin().is_some()
                && container.is_filtered()
                && container.firewall.kept_by.is_none()
                && relay::is_opaque(other)
            {
                passage = Some(other.span);
            }
            let is_custom = gateways.len() > known_gateways
                || !is_self
                    && its_proxies.iter().all(Proxy::is_name_server)
                    && (container.firewall.kept_by.as_ref() == Some(&other.name)
                        || container.agent.is_some() && names_filter(&other.name));
            if is_custom && container.is_workplace() && !other.is_workplace() && !loader.exhausted()
            {
                let gateway = proxy::custom(loader, other);
                edits.extend(neighbours_edits(container, other, &gateway));
                custom.push(gateway);
            }
            if !is_self && nearby.is_none() && (is_unread_proxy || gateways.len() > known_gateways)
            {
                nearby.clone_from(its_credentials);
            }
        }
        loader.spend(proxies.iter().map(|proxy| proxy.rules.allowed.len()).sum());
        edits.extend(sudo_edits(container));
        edits.extend(planted::program_for_firewall(container, &loader.sources));
        edits.extend(exposure::launchers_allowlist(container));
        let variable = proxy_variable(container);
        let Some(container) = group.get_mut(index) else {
            continue;
        };
        if let Some(span) = passage {
            container.doubt(
                Doubt::Network,
                span,
                "a neighbour may connect for it, or change its rules",
            );
        }
        if let Some(span) = steered_lookup(container) {
            container.doubt(
                Doubt::Network,
                span,
                "the user may choose what the firewall's names resolve to",
            );
        }
        container.gaps.append(&mut inherited);
        container.credentials_nearby = container.credentials_nearby.take().or(nearby);
        let egress = &mut container.egress;
        (egress.custom, egress.engine) = (custom, engine);
        (
            egress.proxies,
            egress.gateways,
            egress.edits,
            egress.proxy_variable,
        ) = (proxies, gateways, edits, variable);
        let routes = container.networks.len() > 1
            && container.networks.iter().any(|network| network.internal)
            || container
                .machine
                .trace
                .invocations()
                .any(|run| changes_firewall(&run.name));
        container.egress.is_gateway = !container.is_workplace()
            && container.agent.is_none()
            && (routes
                || container.egress.shares_stack
                || own.get(index).is_some_and(|own| !own.is_empty()));
        note_unread(loader, container);
    }
}

/// The host's credentials in a neighbour whose rules were not read.
fn held_by(neighbour: &Container) -> Option<Chain> {
    let mounted = neighbour
        .mounts
        .iter()
        .find(|mount| exposure::credentials(mount).is_some_and(|(_, certain)| certain));
    let passed = || {
        exposure::forwarded(neighbour)
            .next()
            .map(|(variable, _)| variable.name.span)
    };
    let span = mounted.map(|mount| mount.span).or_else(passed)?;
    let summary = format!(
        "it can reach `{}`, which has the host's credentials, and what that gives out was not read",
        neighbour.name
    );
    Some(Chain::new(summary).link(span, "the neighbour gets them here"))
}

fn fills_volume(writer: &Container, reader: &Container) -> bool {
    let read: HashSet<_> = reader.mounts.iter().filter_map(Mount::volume).collect();
    let written = writer.mounts.iter().filter(|mount| !mount.read_only);
    written
        .filter_map(Mount::volume)
        .any(|name| !name.is_empty() && read.contains(name))
}

fn serves_engine(container: &Container) -> bool {
    let is_engine = |base: &Text| {
        ["dind", "socket-proxy", "podman/stable"]
            .iter()
            .any(|name| base.value.contains(name))
    };
    container.base.as_ref().is_some_and(is_engine)
}

fn names_filter(service: &str) -> bool {
    ["proxy", "firewall", "gateway", "egress", "filter", "dns"]
        .iter()
        .any(|word| service.contains(word))
}

fn is_neighbour(container: &Container, other: &Container) -> bool {
    let is_shared = |name: &str| {
        other
            .networks
            .iter()
            .any(|network| network.name.value == name)
    };
    container.egress.shares_stack && stack_of(container) == stack_of(other)
        || container
            .networks
            .iter()
            .any(|network| is_shared(&network.name.value))
}

/// Containers with one network stack have the same networks, and one firewall.
fn share_stacks(loader: &mut Loader, group: &mut [Container]) {
    let sharing = || {
        group
            .iter()
            .filter(|container| container.egress.shares_stack)
    };
    let owners = sharing().filter(|container| {
        container
            .network_mode
            .as_ref()
            .is_none_or(|mode| !mode.value.contains(':'))
    });
    let networks: BTreeMap<_, _> = owners
        .map(|owner| (stack_of(owner).to_owned(), owner.networks.clone()))
        .collect();
    let keepers = sharing().filter(|container| {
        container.is_filtered() || container.firewall.mode == Mode::NotAnalysed
    });
    let shared = |keeper: &Container| {
        let firewall = Firewall {
            kept_by: Some(keeper.name.clone()),
            inputs: Vec::new(),
            levers: Vec::new(),
            reopens: None,
            closed_after: 0,
            ..keeper.firewall.clone()
        };
        (
            stack_of(keeper).to_owned(),
            (
                firewall,
                keeper
                    .gaps
                    .iter()
                    .filter(|gap| gap.step == 2)
                    .cloned()
                    .collect::<Vec<_>>(),
            ),
        )
    };
    let firewalls: BTreeMap<_, _> = keepers.map(shared).collect();
    for container in group
        .iter_mut()
        .filter(|container| container.egress.shares_stack)
    {
        let stack = stack_of(container).to_owned();
        match networks.get(&stack) {
            Some(networks) => container.networks.clone_from(networks),
            None if container.firewall.mode == Mode::None => {
                container.firewall.mode = Mode::NotAnalysed
            }
            None => {}
        }
        if container.firewall.mode == Mode::None
            && !loader.exhausted()
            && let Some((firewall, gaps)) = firewalls.get(&stack)
        {
            loader.spend(firewall.allowed.len() + firewall.openings.len() + gaps.len());
            container.firewall = firewall.clone();
            container.gaps.extend(gaps.iter().cloned());
        }
    }
}

fn proxy_variable(container: &Container) -> Option<Span> {
    let is_proxy = |name: &str| {
        ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"]
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known))
    };
    // One that only passes the host's setting on is for a company's proxy, not for confinement.
    let is_own =
        |value: &str| value.contains("://") || value.contains(':') && !value.starts_with('$');
    let environment = container.environment(true);
    let mut configured = environment
        .iter()
        .rev()
        .filter(|(name, value)| is_proxy(name) && is_own(&value.value));
    let configured = configured
        .clone()
        .find(|(name, _)| *name == "HTTPS_PROXY")
        .or(configured.next())
        .map(|(_, value)| value.span);
    let assigned = || {
        container
            .machine
            .trace
            .events
            .iter()
            .find_map(|event| match event {
                Event::Assign { name, value } if is_proxy(name) && is_own(&value.text) => {
                    Some(value.span)
                }
                _ => None,
            })
    };
    let in_profile = || {
        container
            .machine
            .files
            .written_chunks()
            .find(|chunk| chunk.text.to_ascii_uppercase().contains("HTTPS_PROXY=HTTP"))
            .map(|chunk| chunk.span)
    };
    configured.or_else(assigned).or_else(in_profile)
}

/// Lists the ways out whose rules were not read.
fn note_unread(loader: &mut Loader, container: &mut Container) {
    if container.has_direct_route() || container.egress.is_gateway {
        return;
    }
    loader.take_recent();
    let (egress, firewall) = (&container.egress, &container.firewall);
    let proxies = || {
        egress
            .proxies
            .iter()
            .filter(|proxy| !proxy.is_name_server())
    };
    for proxy in proxies().filter(|proxy| matches!(proxy.rules.policy, Policy::Unread)) {
        loader.gap(
            2,
            proxy.span,
            format!("what {} allows was not read", proxy.program),
        );
    }
    for gateway in &egress.gateways {
        loader.gap(
            2,
            gateway.span,
            format!(
                "`{}` has a route out, and what it passes on was not read",
                gateway.value
            ),
        );
    }
    let exempt = firewall
        .exempt_users
        .iter()
        .map(|user| user.span)
        .next()
        .filter(|_| egress.proxies.is_empty());
    if let Some(span) = exempt
        .or(firewall.redirect)
        .or(egress.proxy_variable)
        .filter(|_| proxies().next().is_none() && egress.gateways.is_empty())
    {
        loader.gap(
            2,
            span,
            "traffic goes through a proxy here, and its rules were not found",
        );
    }
    container.gaps.extend(loader.take_recent());
}
