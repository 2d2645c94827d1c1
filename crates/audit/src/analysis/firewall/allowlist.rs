//! Sorts the traffic that a closed firewall accepts into allowed hosts and openings.

use std::collections::{BTreeMap, HashSet};

use super::traffic::{self, Traffic};
use crate::catalog::hosts;
use crate::limits;
use crate::loader::Loader;
use crate::model::{
    Allowed, Destination, FileSystem, Firewall, Opening, Origin, Value, is_host_name,
};
use crate::source::{Span, Text};

pub struct Allowlist<'a> {
    pub loader: &'a mut Loader,
    pub firewall: Firewall,
    pub sets: BTreeMap<String, Vec<(Value, Span)>>,
}

impl Allowlist<'_> {
    /// `redirected` are the ports that go to a transparent proxy, whatever the filter accepts.
    pub fn fill(
        mut self,
        accepted: Vec<(Traffic, Span)>,
        redirected: &[String],
        files: &FileSystem,
    ) -> Firewall {
        let opening = |(traffic, span): (Traffic, Span)| Opening {
            destination: traffic.destination,
            ports: traffic.ports,
            protocol: traffic.protocol,
            span,
        };
        let for_others: HashSet<_> = accepted
            .iter()
            .filter(|(traffic, _)| traffic.of_other_user)
            .map(|(_, span)| *span)
            .collect();
        let mut accepted: Vec<_> = accepted.into_iter().map(opening).collect();
        let is_chosen = |opening: &&Opening| {
            matches!(
                opening.destination,
                Destination::Hosts(_) | Destination::Set(_) | Destination::LocalNetwork
            )
        };
        self.firewall.resolver = accepted
            .iter()
            .filter(is_chosen)
            // A name server on loopback is the container's own, and its rules decide.
.filter(|opening| !matches!(&opening.destination, Destination::Hosts(address) if address.text == "127.0.0.1"))
.find(|opening| opening.is_dns() && !for_others.contains(&opening.span))
            .map(|opening| opening.span);
        let mut expanded = HashSet::new();
        while let Some(opening) = accepted.pop() {
            match &opening.destination {
                Destination::Any
                    if !opening.ports.is_empty()
                        && opening.ports.iter().all(|port| redirected.contains(port)) => {}
                Destination::Any | Destination::LocalNetwork => {
                    self.firewall.openings.push(opening)
                }
                Destination::Hosts(address) => self.allow(address, opening.span),
                Destination::ForOneUser(user) => self
                    .firewall
                    .exempt_users
                    .push(Text::new(user, opening.span)),
                Destination::Unread => self.gap(
                    opening.span,
                    "which traffic this rule allows was not understood",
                ),
                Destination::Set(name) if !expanded.insert(name.clone()) => {}
                Destination::Set(name) => {
                    let mut members = self.sets.remove(name).unwrap_or_default();
                    members.extend(dnsmasq_members(self.loader, files, name));
                    if members.is_empty() {
                        self.gap(
                            opening.span,
                            "what fills this set of addresses was not found",
                        );
                    }
                    let member = |(member, span)| Opening {
                        destination: traffic::destination(member),
                        span,
                        ..opening.clone()
                    };
                    accepted.extend(members.into_iter().map(member));
                }
            }
        }
        // One line in a loop may open several ports, and is reported once.
        self.firewall.openings.reverse();
        self.firewall.openings.sort_by_key(|opening| opening.span);
        self.firewall.openings.dedup_by(|next, first| {
            let is_open_port = |opening: &Opening| {
                matches!(opening.destination, Destination::Any) && !opening.ports.is_empty()
            };
            let merges = next.span == first.span && is_open_port(next) && is_open_port(first);
            if merges && first.ports.len() < limits::FIREWALL_PORTS {
                next.ports.retain(|port| !first.ports.contains(port));
                first.ports.append(&mut next.ports);
            }
            merges && next.ports.is_empty()
        });
        let mut seen = HashSet::new();
        self.firewall.allowed.sort_by(|one, other| {
            (one.host.span, &one.host.value).cmp(&(other.host.span, &other.host.value))
        });
        self.firewall
            .allowed
            .retain(|allowed| seen.insert((allowed.host.value.clone(), allowed.ranges)));
        self.firewall
    }

    fn gap(&mut self, span: Span, reason: &str) {
        self.loader.gap(2, span, reason);
    }

    fn allow(&mut self, address: &Value, rule: Span) {
        let mut names = address.host_names();
        let mut explained = address.is_known();
        for origin in &address.origins {
            explained = true;
            match &**origin {
                Origin::Hosts(hosts) => names.extend(hosts.iter().cloned()),
                Origin::Fetched(url) if is_host_name(hosts::of_url(&url.value)) => {
                    let host = Text::new(hosts::of_url(&url.value), url.span);
                    self.firewall.allowed.push(Allowed {
                        host,
                        ranges: true,
                        subdomains: false,
                    });
                }
                Origin::Fetched(url) => self.gap(
                    url.span,
                    "the firewall allows addresses from a download whose URL is not known",
                ),
                Origin::Unreadable(path) => {
                    let reason = format!(
                        "the firewall also allows what `{path}` lists, and the project does not hold that file"
                    );
                    self.gap(rule, &reason)
                }
                _ => {}
            }
        }
        if !explained {
            self.loader.gap(
                2,
                rule,
                "the address that this rule allows is only known at run time",
            );
        }
        self.loader.spend(names.len());
        for name in names
            .into_iter()
            .filter(|name| !name.value.starts_with("127."))
        {
            self.loader.spend((name.span.end - name.span.start) / 4096);
            if !self.loader.exhausted() {
                let span = self.loader.sources.narrow(name.span, &name.value);
                self.firewall.allowed.push(Allowed {
                    host: Text::new(name.value.to_ascii_lowercase(), span),
                    ranges: false,
                    subdomains: false,
                });
            }
        }
    }
}

/// dnsmasq adds a domain's addresses to a set as they are looked up: `ipset=/example.org/SET`.
fn dnsmasq_members(loader: &mut Loader, files: &FileSystem, set: &str) -> Vec<(Value, Span)> {
    let lines = files.lines(|path| path.contains("dnsmasq"), &mut loader.sources);
    let domains = |line: &Value| {
        let (domains, sets) = line
            .text
            .strip_prefix("ipset=/")
            .or(line.text.strip_prefix("nftset=/"))?
            .rsplit_once('/')?;
        sets.split(',')
            .any(|name| name.rsplit('#').next() == Some(set))
            .then(|| (line.with_text(&domains.replace('/', " ")), line.span))
    };
    lines.iter().filter_map(domains).collect()
}
