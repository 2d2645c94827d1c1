//! A proxy or a name server that decides where a container may connect.

use super::access::Chain;
use super::firewall::Allowed;
use crate::source::{Span, Text};

#[derive(Clone, Debug)]
pub struct Proxy {
    pub program: &'static str,
    /// The container that it runs in.
    pub service: String,
    pub span: Span,
    /// Who starts it.
    pub user: String,
    pub rules: ProxyRules,
}

#[derive(Clone, Debug, Default)]
pub struct ProxyRules {
    /// One of its files is changed in a way that was not followed.
    pub is_contested: bool,
    pub policy: Policy,
    pub allowed: Vec<Allowed>,
    /// Its configuration and lists, by their paths in its container, each where it is named.
    pub inputs: Vec<Text>,
    /// The project's files that those are.
    pub files: Vec<String>,
    /// Gaps that leave the allowlist standing, each with what it is.
    pub weaknesses: Vec<Text>,
    /// An entry that looks as if it matched every host, in a list whose format is not known.
    pub widest: Option<Text>,
    /// Where it looks up any name that a client asks for, allowed or not.
    pub resolves_any: Option<Span>,
    /// Where its script judges a name that the client gives, whatever address it connects to.
    pub by_claimed_name: Vec<Span>,
}

#[derive(Clone, Debug, Default)]
pub enum Policy {
    /// What is not listed is refused, by the line here.
    Allowlist(Span),
    /// The line that lets anything through, and how.
    Open(Text),
    #[default]
    Unread,
}

impl Proxy {
    /// A name server only answers look-ups, and carries no connection.
    pub fn is_name_server(&self) -> bool {
        self.program == "dnsmasq"
    }
}

/// How a container gets out, once its firewall, networks and neighbours are put together.
#[derive(Debug, Default)]
pub struct Egress {
    /// Its own proxies, and those of its neighbours.
    pub proxies: Vec<Proxy>,
    /// Where `HTTPS_PROXY` or the like is set.
    pub proxy_variable: Option<Span>,
    /// Neighbours that have a route out and run no known proxy.
    pub gateways: Vec<Text>,
    /// What the files of those neighbours plainly say.
    pub custom: Vec<Proxy>,
    /// Ways for the user to change what a proxy or the firewall allows.
    pub edits: Vec<Chain>,
    /// Other containers send their traffic through this one.
    pub is_gateway: bool,
    /// Another container uses the same network stack.
    pub shares_stack: bool,
    /// A neighbour that serves a container engine.
    pub engine: Option<Text>,
}

impl Egress {
    /// The proxies, and the neighbours that may be one.
    pub fn filters(&self) -> impl Iterator<Item = &Proxy> {
        self.proxies.iter().chain(&self.custom)
    }
}
