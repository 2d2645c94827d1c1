//! What the host knows: the addresses of names, and its own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use fumehood_policy::Name;
use tokio::sync::watch;
use tokio::time::Instant;

const MAX_REMEMBERED: usize = 4096;
const MAX_ADDRESSES: usize = 32;
const ANSWER_LIFE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    NoSuchName,
    NoAnswer,
}

pub type Found = Result<Vec<IpAddr>, Failure>;

/// One question to the host's resolver, shared by all who ask it.
#[derive(Clone)]
pub struct Lookup {
    pub asked: Instant,
    answer: watch::Receiver<Option<(Found, Instant)>>,
}

impl Lookup {
    pub async fn answer(mut self) -> Found {
        let answer = self.answer.wait_for(Option::is_some).await;
        (answer.ok().and_then(|answer| answer.clone()))
            .map_or(Err(Failure::NoAnswer), |(found, _)| found)
    }
}

pub struct Lookups {
    failure_life: Duration,
    known: RefCell<HashMap<(Name, bool), Lookup>>,
    own: RefCell<Option<(Instant, Rc<[IpAddr]>)>>,
}

impl Lookups {
    /// Behind a proxy, outside names commonly do not resolve, and asking again only costs time.
    pub fn new(behind_proxy: bool) -> Self {
        Self {
            failure_life: if behind_proxy { ANSWER_LIFE } else { MOMENT },
            known: RefCell::default(),
            own: RefCell::default(),
        }
    }

    /// A name from the sandbox. With the host's search domains added, it would be another name.
    pub fn exactly(&self, name: &Name) -> Lookup {
        self.ask(name, !name.as_str().contains('.'))
    }

    /// A name from the host's own settings.
    pub fn as_the_host_would(&self, name: &Name) -> Lookup {
        self.ask(name, true)
    }

    fn ask(&self, name: &Name, search: bool) -> Lookup {
        let mut known = self.known.borrow_mut();
        let key = (name.clone(), search);
        let is_fresh = |lookup: &&Lookup| match &*lookup.answer.borrow() {
            Some((Ok(_), at)) => at.elapsed() < ANSWER_LIFE,
            Some((Err(_), at)) => at.elapsed() < self.failure_life,
            None => true,
        };
        if let Some(lookup) = known.get(&key).filter(is_fresh) {
            return lookup.clone();
        }
        if known.len() >= MAX_REMEMBERED {
            known.retain(|_, lookup| lookup.answer.borrow().is_none());
        }
        let (sender, answer) = watch::channel(None);
        let lookup = Lookup {
            asked: Instant::now(),
            answer,
        };
        // With that many unanswered, the sender is dropped, which reads as no answer.
        if known.len() < MAX_REMEMBERED {
            known.insert(key, lookup.clone());
            let name = name.clone();
            tokio::task::spawn_blocking(move || {
                sender.send_replace(Some((resolve(&name, search), Instant::now())))
            });
        }
        lookup
    }

    /// The addresses of the host's interfaces.
    pub fn own_addresses(&self) -> io::Result<Rc<[IpAddr]>> {
        let mut own = self.own.borrow_mut();
        if let Some((_, addresses)) = own.as_ref().filter(|(at, _)| at.elapsed() < MOMENT) {
            return Ok(addresses.clone());
        }
        let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
            v4.or(address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))
        });
        Ok(own.insert((Instant::now(), addresses.collect())).1.clone())
    }
}

fn resolve(name: &Name, search: bool) -> Found {
    let mut question = name.as_str().to_owned();
    if !search {
        // A final dot turns the search off, but then glibc no longer finds the name in this file.
        let hosts = std::fs::read("/etc/hosts").unwrap_or_default();
        let listed = listed_in(&String::from_utf8_lossy(&hosts), &question);
        if !listed.is_empty() {
            return Ok(listed);
        }
        question.push('.');
    }
    let hints = AddrInfoHints {
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    match dns_lookup::getaddrinfo(Some(&question), None, Some(hints)) {
        Ok(found) => Ok((found.flatten().take(MAX_ADDRESSES))
            .map(|found| found.sockaddr.ip())
            .collect()),
        Err(error) => Err(match error.kind() {
            LookupErrorKind::NoName | LookupErrorKind::NoData => Failure::NoSuchName,
            _ => Failure::NoAnswer,
        }),
    }
}

fn listed_in(hosts: &str, name: &str) -> Vec<IpAddr> {
    let address_on = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?;
        (words.any(|word| word.eq_ignore_ascii_case(name))).then(|| address.parse().ok())?
    };
    Vec::from_iter(hosts.lines().filter_map(address_on).take(MAX_ADDRESSES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_gives_each_address_of_a_name_or_alias() {
        let hosts = "192.0.2.1\tother A.example\r\n# 192.0.2.2 a.example\n\
                     192.0.2.3 b.a.example # a.example\n2001:db8::1 a.example";
        let expected: [IpAddr; 2] = ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap());
        assert_eq!(listed_in(hosts, "a.example"), expected);
    }
}
