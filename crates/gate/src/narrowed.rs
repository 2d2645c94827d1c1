//! Keeps connections that the gate does not read from the servers of hosts that have URL rules.
//!
//! A server chooses a site by the `Host` header, whichever of its names or addresses was dialled.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use fumehood_policy::{Denial, Endpoint, Host, Network, address_forms, shell_word};

/// For each host. DNS often gives only a few of a host's addresses at a time, so earlier ones are kept.
const MAX_ADDRESSES: usize = 1024;

pub struct Narrowed {
    /// Each host with URL rules, and the addresses that it has had, the latest last.
    addresses: RefCell<BTreeMap<Host, VecDeque<IpAddr>>>,
    /// The ports on which their servers are taken to speak HTTP, with the scheme.
    web_ports: BTreeMap<u16, &'static str>,
}

impl Narrowed {
    pub fn of(network: &Network) -> Self {
        let rules = network.urls.iter().filter(|it| !it.endpoint.is_host_port());
        // A rule for every request only has the gate read them.
        let narrowing = (rules.clone()).filter(|it| !it.has_every_method() || !it.has_every_path());
        let hosts = narrowing.map(|it| (it.endpoint.host.clone(), VecDeque::new()));
        let ports = rules.map(|it| (it.endpoint.port, if it.is_tls { "https" } else { "http" }));
        Self {
            addresses: BTreeMap::from_iter(hosts).into(),
            web_ports: [(80, "http"), (443, "https")]
                .into_iter()
                .chain(ports)
                .collect(),
        }
    }

    /// Another service on the same machine, such as ssh, can be allowed by its name and port.
    pub fn spares(&self, unread: &Endpoint, network: &Network) -> bool {
        !self.web_ports.contains_key(&unread.port)
            && network.names_exactly(&unread.host, unread.port)
    }

    pub fn has_an_address(&self, host: &Host) -> bool {
        (self.addresses.borrow().get(host)).is_some_and(|known| !known.is_empty())
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.addresses.borrow().keys().cloned().collect()
    }

    /// Does nothing for a host with no URL rule.
    pub fn remember(&self, host: &Host, addresses: &[IpAddr]) {
        let mut all = self.addresses.borrow_mut();
        let Some(known) = all.get_mut(host) else {
            return;
        };
        for form in addresses.iter().copied().flat_map(address_forms) {
            known.retain(|it| *it != form);
            known.push_back(form);
        }
        known.drain(..known.len().saturating_sub(MAX_ADDRESSES));
    }

    /// Call it when `narrowed` could not be looked up. Then only an earlier answer can clear `unread`.
    pub fn check_known(&self, narrowed: &Host, unread: &Endpoint) -> Result<(), Denial> {
        let rule = format!(
            "it may share a server with {narrowed}, which has URL rules and could not be looked up"
        );
        (self.has_an_address(narrowed).then_some(())).ok_or_else(|| self.refusal(unread, rule))
    }

    /// One shared address refuses them all, since the others most likely lead to the same server.
    pub fn judge(&self, unread: &Endpoint, addresses: &[IpAddr]) -> Result<(), Denial> {
        let forms = || addresses.iter().copied().flat_map(address_forms);
        let all = self.addresses.borrow();
        let shared = (all.iter())
            .find_map(|(narrowed, known)| Some((narrowed, forms().find(|it| known.contains(it))?)));
        shared.map_or(Ok(()), |(narrowed, address)| {
            Err(self.refusal(
                unread,
                format!("{address} is an address of {narrowed}, whose URL rules hold only where the gate reads requests"),
            ))
        })
    }

    fn refusal(&self, unread: &Endpoint, rule: String) -> Denial {
        let fix = match self.web_ports.get(&unread.port) {
            Some(&scheme) => {
                let place = unread.text(if scheme == "http" { 80 } else { 443 });
                format!(
                    "--allow-url {}",
                    shell_word(&format!("* {scheme}://{place}/**"))
                )
            }
            None => format!("--allow-host {}", shell_word(&unread.to_string())),
        };
        Denial::new("connect", unread.to_string(), rule, fix)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn narrowed() -> (Narrowed, Host, Endpoint) {
        let mut network = Network::default();
        (network.urls).insert("GET https://a.example/open/**".parse().unwrap());
        let [own, other] = ["a.example", "b.example"].map(|it| Endpoint::parse(it, 443).unwrap());
        (Narrowed::of(&network), own.host, other)
    }

    #[test]
    fn an_earlier_address_counts_in_each_of_its_forms() {
        let (narrowed, host, other) = narrowed();
        assert!(narrowed.check_known(&host, &other).is_err());
        let address = |text: &str| text.parse::<IpAddr>().unwrap();
        narrowed.remember(&host, &[address("192.0.2.1")]);
        narrowed.remember(&host, &[address("64:ff9b::192.0.2.2")]);
        narrowed.remember(&other.host, &[address("192.0.2.3")]);
        assert!(narrowed.check_known(&host, &other).is_ok());
        let passes =
            |text| (narrowed.judge(&other, &[address("192.0.2.9"), address(text)])).is_ok();
        assert!(!passes("192.0.2.1") && !passes("2002:c000:201::") && !passes("192.0.2.2"));
        assert!(passes("192.0.2.3"));
    }

    #[test]
    fn only_the_latest_addresses_are_kept() {
        let (narrowed, host, other) = narrowed();
        let all = (0..10 * MAX_ADDRESSES as u32).map(|it| Ipv4Addr::from(10 << 24 | it).into());
        let all = Vec::from_iter(all);
        all.chunks(32).for_each(|it| narrowed.remember(&host, it));
        let (earlier, latest) = all.split_at(9 * MAX_ADDRESSES);
        assert_eq!(narrowed.addresses.borrow()[&host], latest);
        assert!(narrowed.judge(&other, earlier).is_ok());
    }
}
