//! The `[network]` table.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::fault::{Fault, PathResolver, at, unplaced};
use crate::network::{HostRule, Network, Published, check_reachable, groups};

type Entries = Vec<Spanned<String>>;

/// What the command may reach. A host is a name, *.suffix, an address or a range, with an optional
/// :PORT; or @NAME, for a group.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub(super) struct NetworkTable {
    /// Allow every public host, on every port.
    open: Option<bool>,
    /// Hosts to allow, on ports 80 and 443 unless one is given.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    allow: Entries,
    /// Hosts to refuse even if they are allowed, on every port unless one is given.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    deny: Entries,
    /// Ports of the host's loopback that the command may reach.
    host_ports: BTreeSet<NonZeroU16>,
    /// Ports of the sandbox to offer on the host's loopback: PORT, or "HOST_PORT:PORT".
    publish: BTreeSet<Published>,
    /// Unix sockets of the host that the command may connect to.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    sockets: Entries,
    /// Each is NAME@HOST: inside, the variable holds a stand-in, and the gate sends the real value to that host.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secrets: Entries,
    /// The file that holds a secret's value, by its name. It is otherwise in the caller's variable.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, String>"))]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    secret_files: BTreeMap<String, Spanned<String>>,
    /// Each is like "GET https://HOST/PATH/**", and narrows its host to such requests.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    urls: Entries,
    /// Named lists of hosts.
    #[cfg_attr(test, schemars(with = "BTreeMap<String, Vec<String>>"))]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    groups: BTreeMap<String, Entries>,
}

fn texts(entries: &Entries) -> impl Iterator<Item = &str> {
    entries.iter().map(|entry| entry.get_ref().as_str())
}

fn written(entries: impl IntoIterator<Item = impl ToString>) -> Entries {
    Vec::from_iter(entries.into_iter().map(|entry| unplaced(entry.to_string())))
}

impl NetworkTable {
    pub(super) fn read(
        table: &Spanned<Self>,
        preset_is_open: bool,
        resolve: PathResolver<'_>,
    ) -> Result<Network, Fault> {
        let this = table.get_ref();
        let owned = |entries| texts(entries).map(String::from).collect();
        let mut network = Network {
            open: this.open.unwrap_or(preset_is_open),
            host_ports: this.host_ports.clone(),
            publish: this.publish.clone(),
            groups: (this.groups.iter())
                .map(|(name, entries)| (name.clone(), owned(entries)))
                .collect(),
            ..Network::default()
        };
        // Each entry is first checked alone, so that a fault has its position.
        let others = this.groups.values().chain([&this.deny]).flatten();
        let allowed = this.allow.iter().map(|entry| (entry, true));
        for (entry, is_allowed) in allowed.chain(others.map(|entry| (entry, false))) {
            match entry.get_ref().trim().strip_prefix('@') {
                Some(name) => groups::members(&network.groups, name).map(drop),
                None => (entry.get_ref().parse::<HostRule>())
                    .and_then(|rule| is_allowed.then_some(&rule).map_or(Ok(()), check_reachable)),
            }
            .map_err(at(entry))?;
        }
        network.allow(texts(&this.allow)).map_err(at(table))?;
        network.deny(texts(&this.deny)).map_err(at(table))?;
        for path in &this.sockets {
            (network.sockets).push(resolve(path.get_ref()).map_err(at(path))?);
        }
        for entry in &this.secrets {
            network
                .secrets
                .insert(entry.get_ref().parse().map_err(at(entry))?);
        }
        for (name, path) in &this.secret_files {
            network
                .secret_files
                .insert(name.clone(), resolve(path.get_ref()).map_err(at(path))?);
        }
        for entry in &this.urls {
            network
                .urls
                .insert(entry.get_ref().parse().map_err(at(entry))?);
        }
        network.check().map_err(at(table))?;
        Ok(network)
    }

    pub(super) fn of(network: &Network) -> Self {
        Self {
            open: Some(network.open),
            allow: written(&network.allow),
            deny: written(&network.deny),
            host_ports: network.host_ports.clone(),
            publish: network.publish.clone(),
            sockets: written(network.sockets.iter().map(|path| path.display())),
            secrets: written(&network.secrets),
            secret_files: (network.secret_files.iter())
                .map(|(name, path)| (name.clone(), unplaced(path.display().to_string())))
                .collect(),
            urls: written(&network.urls),
            groups: (network.groups.iter())
                .map(|(name, entries)| (name.clone(), written(entries)))
                .collect(),
        }
    }
}
