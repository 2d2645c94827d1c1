//! Which outbound packets of the container's user an iptables rule is about.

use std::net::Ipv4Addr;

use crate::model::{Destination, Origin, Value, is_root, is_same_account};
use crate::source::UNKNOWN;
use crate::syntax::words::is_listed;

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub destination: Destination,
    /// Empty for every port.
    pub ports: Vec<String>,
    pub protocol: Option<String>,
    /// Loopback, replies or the like, so accepting it opens nothing new.
    pub harmless: bool,
    /// Only the packets of another account than the user's.
    pub of_other_user: bool,
}

/// Carriers and mesh VPNs take their addresses from this /10.
const SHARED_SPACE: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 0);

/// Options that choose no packets, or too many to make a difference.
const NEUTRAL: &str = "-j --jump -g --goto -m --match -t --table -w --wait -W -4 -6 -v --comment \
    --reject-with --syn --icmp-type --icmpv6-type --limit --limit-burst";

impl Traffic {
    /// What a rule's options select, and what those after a `!` take out of that again. `user` is
    /// who works in the container, if anyone does.
    pub fn selected_by(options: &[Value], refuses: bool, user: Option<&str>) -> (Self, Vec<Self>) {
        let (mut traffic, mut exceptions) = (Self::default(), Vec::new());
        let mut words = options.iter().peekable();
        while let Some(mut word) = words.next() {
            let negated = word.text == "!";
            if negated {
                word = words.next().unwrap_or(word);
            }
            if !word.text.starts_with('-') {
                continue;
            }
            let (name, value) = match word.text.split_once('=') {
                Some((name, value)) => (name, word.with_text(value)),
                None => (
                    word.text.as_str(),
                    words
                        .next_if(|next| !next.text.starts_with('-') && next.text != "!")
                        .cloned()
                        .unwrap_or_default(),
                ),
            };
            // A rule that refuses one user is meant for whoever works here.
            let aims_at_user = refuses && !negated;
            match Self::of_option(name, value, user, aims_at_user) {
                part if !negated => traffic = traffic.within(&part),
                part if part.is_everything() => traffic.harmless = true,
                part => exceptions.push(part),
            }
        }
        (traffic, exceptions)
    }

    fn of_option(name: &str, value: Value, user: Option<&str>, aims_at_user: bool) -> Self {
        let (text, mut traffic) = (value.text.clone(), Self::default());
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
        match name {
            "-d" | "--destination" | "--dst" => traffic.destination = destination(value),
            "--dst-range" if text.split(['.', '-']).next() != text.split(['.', '-']).nth(4) => {
                traffic.destination = Destination::Unread
            }
            "--dst-range" => {
                traffic.destination = destination(value.with_text(&text.replace('-', " ")))
            }
            "--match-set" => traffic.destination = Destination::Set(text),
            "-p" | "--protocol" => traffic.protocol = Some(text).filter(|name| name != "all"),
            "--dport" | "--dports" | "--destination-port" | "--destination-ports" => {
                traffic.ports = text.split(',').map(str::to_owned).collect()
            }
            // Only a match on the state limits this to replies: in a container, anyone may bind any port.
            "--sport" | "--sports" | "--source-port" | "--source-ports" => {}
            "--state" | "--ctstate" => {
                traffic.harmless = !text.to_ascii_uppercase().contains("NEW")
            }
            "-s" | "--source" | "--src" => traffic.harmless = starts(&["127.", "::1"]),
            "--dst-type" => traffic.harmless = !text.contains("UNICAST"),
            "-o" | "--out-interface" => match () {
                () if text == "lo" => traffic.harmless = true,
                () if starts(&["docker", "br-", "veth"]) => {
                    traffic.destination = Destination::LocalNetwork
                }
                () if starts(&["eth", "en", "+"]) || !value.is_known() => {}
                () => traffic.destination = Destination::Unread,
            },
            "--uid-owner" | "--gid-owner" => match text.trim_end_matches(UNKNOWN) {
                owner if user.is_some_and(|user| is_same_account(user, owner)) => {}
                owner if aims_at_user && !is_root(owner) => {}
                owner => {
                    traffic.destination = Destination::ForOneUser(owner.to_owned());
                    traffic.of_other_user = true;
                }
            },
            _ if is_listed(name, NEUTRAL) => {}
            _ => traffic.destination = Destination::Unread,
        }
        traffic
    }

    /// The part of this traffic that is also `outer`. A named destination says more than an owner.
    pub fn within(&self, outer: &Self) -> Self {
        let detail = |traffic: &&Self| match traffic.destination {
            Destination::Any => 0,
            Destination::Unread => 1,
            Destination::ForOneUser(_) => 2,
            Destination::LocalNetwork => 3,
            Destination::Set(_) | Destination::Hosts(_) => 4,
        };
        Self {
            destination: std::cmp::max_by_key(outer, self, detail)
                .destination
                .clone(),
            ports: if self.ports.is_empty() {
                &outer.ports
            } else {
                &self.ports
            }
            .clone(),
            protocol: self.protocol.clone().or(outer.protocol.clone()),
            harmless: self.harmless || outer.harmless,
            of_other_user: self.of_other_user || outer.of_other_user,
        }
    }

    pub fn is_everything(&self) -> bool {
        matches!(self.destination, Destination::Any)
            && self.ports.is_empty()
            && self.protocol.is_none()
            && !self.harmless
    }
}

pub fn destination(address: Value) -> Destination {
    let (network, bits) = address
        .text
        .split_once('/')
        .unwrap_or((&address.text, "32"));
    let (network, bits) = (
        network.parse::<Ipv4Addr>().ok(),
        bits.parse()
            .or(bits
                .parse()
                .map(|mask: Ipv4Addr| mask.to_bits().count_ones()))
            .unwrap_or(32),
    );
    let is_own = |origin: &std::rc::Rc<Origin>| matches!(**origin, Origin::LocalNetwork);
    // Nobody owns more than a /8, so a wider range is the internet at large.
    if bits == 0
        || bits < 8
            && network.map_or(!address.text.starts_with('f'), |network| {
                !network.is_multicast()
            })
    {
        Destination::Any
    } else if bits < 32
        && network.is_some_and(|network| network.is_private() || network == SHARED_SPACE)
        || address.origins.iter().any(is_own)
    {
        Destination::LocalNetwork
    } else {
        Destination::Hosts(address)
    }
}
