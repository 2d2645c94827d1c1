//! A policy's hosts, ports and sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::address::Realm;
use super::endpoint::Endpoint;
use super::groups;
use super::host::HostRule;
use super::host::Pattern;
use super::published::Published;
use super::secret::Secret;
use super::url::UrlRule;
use crate::units::ValueError;

pub(super) const MAX_FORWARDED_PORTS: usize = 100;
const MAX_INTERCEPTED: usize = 1000;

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
    /// Each also allows its host.
    pub secrets: BTreeSet<Secret>,
    /// Where a secret's value is, if not in the caller's variable of its name.
    pub secret_files: BTreeMap<String, PathBuf>,
    /// A host that has one of these can be sent only the requests that they describe.
    pub urls: BTreeSet<UrlRule>,
    /// Hosts may be allowed later, so there is a gate even if none is yet.
    pub may_widen: bool,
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
        self.may_widen || self.names_hosts()
    }

    /// Whether any is allowed as yet.
    pub fn names_hosts(&self) -> bool {
        self.open
            || self.learning
            || !self.allow.is_empty()
            || self.intercepted().any(|it| !it.is_host_port())
    }

    /// Where the gate reads requests.
    pub fn intercepted(&self) -> impl Iterator<Item = &Endpoint> {
        let of_secrets = self.secrets.iter().map(|it| &it.endpoint);
        of_secrets.chain(self.urls.iter().map(|it| &it.endpoint))
    }

    /// Adds the rules that secrets and URLs imply.
    pub fn allow_the_intercepted(&mut self) {
        let rules = Vec::from_iter(
            self.intercepted()
                .filter(|it| !it.is_host_port())
                .map(Endpoint::rule),
        );
        self.allow.extend(rules);
    }

    fn check_interception(&self) -> Result<(), ValueError> {
        let fault = |problem| Err(ValueError(problem));
        if self.intercepted().count() > MAX_INTERCEPTED {
            return fault(format!(
                "a policy has at most {MAX_INTERCEPTED} secrets and URL rules"
            ));
        }
        for endpoint in self.intercepted() {
            let port = endpoint.port;
            let mut schemes = self
                .urls
                .iter()
                .filter(|it| it.endpoint == *endpoint)
                .map(|it| it.is_tls);
            let has_secret = self.secrets.iter().any(|it| it.endpoint == *endpoint);
            if endpoint.is_host_port() {
                if !self.host_ports.iter().any(|it| it.get() == port) {
                    return fault(format!(
                        "{endpoint} is the sandbox's own loopback: for the host's, add --host-port {port}"
                    ));
                }
            } else if has_secret && (port == 80 || schemes.clone().any(|is_tls| !is_tls)) {
                return fault(format!(
                    "a secret for {endpoint} would travel in cleartext: only a --host-port can have that"
                ));
            } else if schemes
                .next()
                .is_some_and(|first| schemes.any(|it| it != first))
            {
                return fault(format!("{endpoint} cannot be both http:// and https://"));
            } else {
                check_reachable(&endpoint.rule())?;
            }
        }
        let mut files = self.secret_files.keys();
        match files.find(|name| !self.secrets.iter().any(|it| it.name == **name)) {
            Some(name) => fault(format!(
                "{name} has a file but no host: add --secret {name}@HOST"
            )),
            None => Ok(()),
        }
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
        self.check_interception()?;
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
