//! Judges names, ports and addresses, and words each refusal.

use std::net::IpAddr;

use super::address::{Realm, forms};
use super::host::{Host, HostRule, Name, Pattern};
use super::settings::Network;
use crate::receipt::Denial;
use crate::remedy::Remedy;
use crate::text::shell_word;

/// Why a host may not be reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Objection {
    NotAllowed,
    Denied(HostRule),
    /// The host has URL rules, and none is for this port.
    Narrowed,
    /// The host has a secret, and on this port the gate would not see a stranger's credential.
    Unread,
    /// The address that it has is in a realm that the rules do not open.
    Address(IpAddr, Realm),
}

impl Network {
    /// Whether `name` may be reached on some port, and so be looked up.
    pub fn judge_name(&self, name: &Name) -> Result<(), Objection> {
        let host = Host::Name(name.clone());
        self.heed_denials(&host, None)?;
        let allowed = self.open || self.allow.iter().any(|rule| rule.covers(&host));
        allowed.then_some(()).ok_or(Objection::NotAllowed)
    }

    /// Whether the rules let the command ask for this. Each address must then pass [`Self::vet`].
    pub fn judge(&self, host: &Host, port: u16) -> Result<(), Objection> {
        self.heed_denials(host, Some(port))?;
        let mut of_host = self
            .urls
            .iter()
            .filter(|it| it.endpoint.host == *host)
            .peekable();
        if of_host.peek().is_some() && of_host.all(|it| it.endpoint.port != port) {
            return Err(Objection::Narrowed);
        }
        let is_named = |rule: &HostRule| rule.port.is_some() && rule.allows(host, port);
        if self.secrets.iter().any(|it| it.endpoint.host == *host)
            && !self
                .intercepted()
                .any(|it| it.host == *host && it.port == port)
            && !self.allow.iter().any(is_named)
        {
            return Err(Objection::Unread);
        }
        let allowed = self.open || self.allow.iter().any(|rule| rule.allows(host, port));
        allowed.then_some(()).ok_or(Objection::NotAllowed)
    }

    /// Whether a rule has this very host and port, and no wildcard or range.
    pub fn names_exactly(&self, host: &Host, port: u16) -> bool {
        let is_exact = |rule: &&HostRule| matches!(rule.pattern, Pattern::Exact(_));
        (self.allow.iter().filter(is_exact)).any(|it| it.port.is_some() && it.allows(host, port))
    }

    /// Whether `address` may be dialled for `host`. `own` holds this machine's addresses.
    pub fn vet(
        &self,
        host: &Host,
        port: u16,
        address: IpAddr,
        own: &[IpAddr],
    ) -> Result<(), Objection> {
        for form in forms(address) {
            self.heed_denials(&Host::Address(form), Some(port))?;
        }
        let is_meant = |rule: &HostRule| match rule.pattern {
            Pattern::Exact(_) => rule.allows(host, port),
            Pattern::Range(_) => forms(address).any(|form| rule.allows(&Host::Address(form), port)),
            Pattern::Under(_) => false,
        };
        match Realm::of(address, own) {
            Realm::Public => Ok(()),
            Realm::Private if self.allow.iter().any(is_meant) => Ok(()),
            realm => Err(Objection::Address(address, realm)),
        }
    }

    fn heed_denials(&self, host: &Host, port: Option<u16>) -> Result<(), Objection> {
        match self.deny.iter().find(|rule| rule.matches(host, port)) {
            Some(rule) => Err(Objection::Denied(rule.clone())),
            None => Ok(()),
        }
    }
}

impl Objection {
    /// Of a connection, or with no port, of a lookup.
    pub fn denial(&self, host: &Host, port: Option<u16>) -> Denial {
        let (operation, target) = match port {
            Some(port) => ("connect", host.with_port(port)),
            None => ("resolve", host.to_string()),
        };
        let allow = format!("--allow-host {}", shell_word(&target));
        let (rule, fix) = match self {
            Self::NotAllowed if port.is_none() => ("it is not an allowed host".into(), allow),
            Self::NotAllowed => ("it is not an allowed host and port".into(), allow),
            Self::Narrowed => (
                "the host has URL rules, and none is for this port".into(),
                "add an --allow-url for this port".into(),
            ),
            Self::Unread => (
                "the host has a secret, so each other port of it must be named".into(),
                allow,
            ),
            Self::Denied(rule) => (
                format!("the policy denies {rule}"),
                "take that out of the policy's `deny`".into(),
            ),
            Self::Address(address, realm) => {
                let fact = format!("{address} is {}", realm.description());
                match (realm, port) {
                    (Realm::Private, _) => (
                        format!("{fact}, which needs an exact name or a range"),
                        allow,
                    ),
                    (Realm::Loopback | Realm::ThisHost, Some(port)) => (
                        fact,
                        format!("--host-port {port}, and connect to localhost"),
                    ),
                    _ => (fact, "none: no rule can allow that".into()),
                }
            }
        };
        let mut denial = Denial::new(operation, &target, rule, fix);
        match self {
            Self::NotAllowed => denial.remedy = Some(Remedy::AllowHost(target)),
            Self::Unread => {
                denial.remedy = Some(Remedy::AllowHost(target));
                denial.why = Some("there the gate would not see a stranger's credential".into());
            }
            Self::Address(_, Realm::Private) => {
                denial.remedy = Some(Remedy::AllowHost(target));
                denial.why = Some("it is on a private network".into());
            }
            _ => {}
        }
        denial
    }
}
