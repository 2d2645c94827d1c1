//! A policy's hosts, ports and sockets.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::address::Realm;
use super::groups;
use super::host::HostRule;
use super::host::Pattern;
use super::published::Published;
use crate::units::ValueError;

pub(super) const MAX_FORWARDED_PORTS: usize = 100;

/// The network part of a policy. The default reaches nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// Allow every public host, on every port.
    pub open: bool,
    pub allow: BTreeSet<HostRule>,
    pub deny: BTreeSet<HostRule>,
    pub groups: groups::Groups,
    /// Ports of the host's loopback that appear on the sandbox's.
    pub host_ports: BTreeSet<NonZeroU16>,
    /// Ports of the sandbox's loopback that appear on the host's.
    pub publish: BTreeSet<Published>,
    /// Unix sockets of the host.
    pub sockets: Vec<PathBuf>,
    /// Refuse a name when it is connected to, not when it is looked up, to learn the port too.
    /// It allows nothing more.
    pub learning: bool,
}

impl Network {
    /// Where a sandbox finds its DNS server.
    pub const NAME_SERVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 53);

    /// Adds rules, or with `@name` a group's.
    pub fn allow<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), ValueError> {
        let rules = groups::expand(&self.groups, entries.into_iter().collect::<Vec<_>>())?;
        rules.iter().try_for_each(check_reachable)?;
        self.allow.extend(rules);
        Ok(())
    }

    pub fn deny<'a>(
        &mut self,
        entries: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), ValueError> {
        let rules = groups::expand(&self.groups, entries.into_iter().collect::<Vec<_>>())?;
        self.deny.extend(rules);
        Ok(())
    }

    /// Takes back all that is allowed.
    pub fn close(&mut self) {
        *self = Self {
            deny: std::mem::take(&mut self.deny),
            groups: std::mem::take(&mut self.groups),
            ..Self::default()
        };
    }

    /// Whether names and addresses outside the sandbox are to be judged at all.
    pub fn has_hosts(&self) -> bool {
        self.open || self.learning || !self.allow.is_empty()
    }

    /// Whether anything must make connections on the command's behalf.
    pub fn needs_gate(&self) -> bool {
        self.has_hosts() || !self.host_ports.is_empty() || !self.publish.is_empty()
    }

    /// The host's port for one of the sandbox's, if that is published.
    pub fn host_port_for(&self, inside: u16) -> Option<u16> {
        let found = self.publish.iter().find(|it| it.inside.get() == inside);
        found.map(|it| it.host.get())
    }

    pub(crate) fn check(&self) -> Result<(), ValueError> {
        let (mut outside, mut inside) = (BTreeSet::new(), BTreeSet::new());
        let mut published = self.publish.iter();
        if let Some(it) = published.find(|it| !outside.insert(it.host) || !inside.insert(it.inside))
        {
            return Err(ValueError(format!(
                "{}:{} shares a port with another that is published: name each port once",
                it.host, it.inside
            )));
        }
        let mut used = outside.union(&inside);
        if let Some(port) = used.find(|port| self.host_ports.contains(port)) {
            return Err(ValueError(format!(
                "port {port} cannot be both a host port and published: it would lead back to itself"
            )));
        }
        if self.host_ports.len().max(self.publish.len()) > MAX_FORWARDED_PORTS {
            return Err(ValueError(format!(
                "at most {MAX_FORWARDED_PORTS} ports can be forwarded each way"
            )));
        }
        Ok(())
    }
}

/// Refuses a rule under which the gate would still refuse every connection.
pub(crate) fn check_reachable(rule: &HostRule) -> Result<(), ValueError> {
    let realm = match &rule.pattern {
        Pattern::Exact(name) | Pattern::Under(name) if name.is_localhost() => Realm::Loopback,
        // A range as wide as 0.0.0.0/0 has unreachable ends and much between them.
        Pattern::Range(range) if range.prefix_len() >= 8 => {
            Realm::of(range.network(), &[]).min(Realm::of(range.broadcast(), &[]))
        }
        _ => Realm::Public,
    };
    let port = rule.port.map_or("PORT".into(), |port| port.to_string());
    match realm {
        Realm::Public | Realm::Private => Ok(()),
        Realm::Loopback => Err(ValueError(format!(
            "{rule} is the sandbox's own loopback: to reach the host's, use --host-port {port}"
        ))),
        _ => Err(ValueError(format!(
            "{rule} is {}, which no rule can allow",
            realm.description()
        ))),
    }
}
