//! Hosts, and the rules that match them.

use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::units::ValueError;

const WEB_PORTS: [u16; 2] = [80, 443];

/// A DNS name in lower-case ASCII, with no final dot.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl Name {
    pub fn new(text: &str) -> Option<Self> {
        // Conversion is quadratic, and no name that it accepts is longer.
        if text.len() > 1024 {
            return None;
        }
        let ascii = idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::URL).ok()?;
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        let is_label = |label: &str| {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            (1..=63).contains(&label.len()) && label.bytes().all(plain)
        };
        // A resolver would take 127.1 or 0x7f000001 for an address.
        let last = name.rsplit('.').next()?;
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        (name.len() <= 253 && name.split('.').all(is_label) && !is_number)
            .then(|| Self(name.into()))
    }

    pub fn localhost() -> Self {
        Self("localhost".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_localhost(&self) -> bool {
        self.0.rsplit('.').next() == Some("localhost")
    }

    fn is_under(&self, suffix: &Self) -> bool {
        (self.0.strip_suffix(&suffix.0)).is_some_and(|start| start.ends_with('.'))
    }
}

/// What a command asked to reach.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

impl Host {
    /// As a URL or a rule would have it.
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.0.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pattern {
    Exact(Name),
    /// Any depth below this name, but not the name itself.
    Under(Name),
    Range(IpNet),
}

/// A name, `*.suffix`, address or range, and perhaps a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    pub(super) pattern: Pattern,
    pub(super) port: Option<u16>,
}

impl HostRule {
    pub(super) fn covers(&self, host: &Host) -> bool {
        match (&self.pattern, host) {
            (Pattern::Exact(own), Host::Name(name)) => own == name,
            (Pattern::Under(suffix), Host::Name(name)) => name.is_under(suffix),
            (Pattern::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }

    pub(super) fn allows(&self, host: &Host, port: u16) -> bool {
        let on_port = self
            .port
            .map_or(WEB_PORTS.contains(&port), |own| own == port);
        on_port && self.covers(host)
    }

    /// As a denial is read: a rule with no port covers them all.
    pub fn matches(&self, host: &Host, port: Option<u16>) -> bool {
        (self.port.is_none() || self.port == port) && self.covers(host)
    }
}

impl FromStr for HostRule {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        parse(text).map_err(|why| match host_of_url(text) {
            // The URL is not repeated, since it may hold a password.
            Some(rule) => ValueError(format!("that is a URL, not a host: write {rule}")),
            None if text.contains('@') => ValueError("a host has no \"@\" in it".into()),
            None => ValueError(format!("{text:?} is not a host: {why}")),
        })
    }
}

fn parse(text: &str) -> Result<HostRule, String> {
    let (host, port) = split_port(text);
    let port = port.map(|port| port.parse::<NonZeroU16>().map(u16::from));
    Ok(HostRule {
        pattern: parse_pattern(host)?,
        port: (port.transpose()).map_err(|_| "a port is one number, from 1 to 65535")?,
    })
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    if let Some((host, rest)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        return match rest.strip_prefix(':') {
            None if !rest.is_empty() => (text, None),
            port => (host, port),
        };
    }
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.contains('/') => (host, Some(port)),
        _ => (text, None),
    }
}

fn parse_pattern(host: &str) -> Result<Pattern, String> {
    let range = host.parse::<IpAddr>().map(IpNet::from);
    if let Ok(range) = range.or_else(|_| host.parse::<IpNet>()) {
        if range != range.trunc() {
            let (whole, one) = (range.trunc(), range.addr());
            return Err(format!("write {whole} for the range, or {one} alone"));
        }
        let length = range.prefix_len().checked_sub(96);
        let unmapped = match (range.addr().to_canonical(), length) {
            (address @ IpAddr::V4(_), Some(length)) => IpNet::new(address, length).ok(),
            _ => None,
        };
        return Ok(Pattern::Range(unmapped.unwrap_or(range)));
    }
    let pattern = match host.strip_prefix("*.") {
        Some(suffix) => Name::new(suffix).map(Pattern::Under),
        None => Name::new(host).map(Pattern::Exact),
    };
    pattern.ok_or_else(|| match host.strip_prefix(['.', '*']).and_then(Name::new) {
        Some(Name(suffix)) => format!("write *.{suffix} for the names under {suffix}"),
        None if host == "*" => "to allow every host, use --network open".into(),
        None => "write example.com, *.example.com, 192.0.2.7 or 192.0.2.0/24, \
                 with :PORT unless it is 80 or 443"
            .into(),
    })
}

/// The rule that someone meant who pasted a URL, or git's `user@host:path`.
fn host_of_url(text: &str) -> Option<HostRule> {
    let (scheme, rest) = match text.split_once("://") {
        Some(parts) => parts,
        None if text.contains('@') => ("ssh", text),
        None if text.contains('/') => ("https", text),
        None => return None,
    };
    let authority = rest.split(['/', '?', '#']).next()?;
    let (host, port) = split_port(authority.rsplit('@').next()?);
    let usual = match scheme.rsplit('+').next()? {
        "ssh" | "sftp" => Some(22),
        "git" => Some(9418),
        _ => None,
    };
    let pattern = parse_pattern(host).ok()?;
    // An address and a slash begin a range.
    if rest == text && scheme == "https" && matches!(pattern, Pattern::Range(_)) {
        return None;
    }
    let port = port.and_then(|port| port.parse().ok()).or(usual);
    Some(HostRule { pattern, port })
}

impl fmt::Display for HostRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match &self.pattern {
            Pattern::Exact(name) => name.0.clone(),
            Pattern::Under(suffix) => format!("*.{}", suffix.0),
            Pattern::Range(one) if one.prefix_len() == one.max_prefix_len() => {
                one.addr().to_string()
            }
            Pattern::Range(range) => range.to_string(),
        };
        match self.port {
            None => formatter.write_str(&host),
            Some(port) if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Some(port) => write!(formatter, "{host}:{port}"),
        }
    }
}

impl TryFrom<String> for HostRule {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}
