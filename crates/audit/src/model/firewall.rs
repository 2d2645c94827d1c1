//! What a container's packet filter lets out.

use serde::Serialize;

use super::trace::{Hook, Phase};
use super::value::Value;
use crate::source::{Span, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Outbound traffic is refused unless a rule allows it.
    Strict,
    /// Rules are set, but outbound traffic is allowed by default.
    Permissive,
    #[default]
    None,
    NotAnalysed,
}

#[derive(Clone, Debug, Default)]
pub struct Firewall {
    pub mode: Mode,
    /// The rule that closes the firewall, or that leaves it open.
    pub decided_at: Option<Span>,
    /// When it is closed, first and last.
    pub phases: Vec<Phase>,
    /// How many events of the trace come before it is first closed.
    pub closed_after: usize,
    pub allowed: Vec<Allowed>,
    /// The hosts in the project's lists, if what the rules allow was not all read.
    pub likely_allowed: Vec<Allowed>,
    /// The rule that leaves traffic open, in a script that was not seen to run.
    pub likely_open: Option<Span>,
    /// Rules that accept outbound traffic to more than the allowlist.
    pub openings: Vec<Opening>,
    /// A rule that allows look-ups at a chosen name server.
    pub resolver: Option<Span>,
    pub covers_ipv6: bool,
    pub failures: Vec<Failure>,
    /// Where a failure to close it is ignored.
    pub shrugged: Option<Span>,
    /// The scripts that set it up and the files that they read.
    pub inputs: Vec<Input>,
    /// Ways for the user to loosen it by running its script again.
    pub levers: Vec<Lever>,
    /// The sudo rule for its script, and the line at which a second run opens it for a while.
    pub reopens: Option<(Span, Span)>,
    /// Where a start runs a script that is named like a firewall's, and that was not read.
    pub unread_call: Option<Span>,
    /// A firewall script that nothing runs in the started container.
    pub unused_script: Option<Span>,
    /// Nothing copies or calls that script either.
    pub is_dead: bool,
    /// What keeps that script from applying, if it can be switched on.
    pub switch: Option<Switch>,
    /// The service that sets the rules, if this one only shares its network stack.
    pub kept_by: Option<String>,
    /// The accounts that may connect anywhere, each at its rule.
    pub exempt_users: Vec<Text>,
    /// A rule that sends traffic to a transparent proxy.
    pub redirect: Option<Span>,
    /// The command that closes it, and whether nothing notices if that fails.
    pub closed_by: Option<(Span, bool)>,
    /// Its script is saved in a way that a shell cannot run.
    pub unrunnable: Option<Span>,
    /// `no-new-privileges`, where it keeps an unprivileged start from the sudo that the rules need.
    pub barred: Option<Span>,
    /// The rule that closes it, or the call of an unused script, if that does not run as root.
    pub unprivileged: Option<Span>,
}

impl Firewall {
    /// Whether there are rules, or a script for them that was not seen to run.
    pub fn exists(&self) -> bool {
        self.mode != Mode::None || self.unused_script.is_some()
    }

    /// Whether more than look-ups may go to the container's own network.
    pub fn admits_neighbours(&self) -> bool {
        let is_private = |allowed: &Allowed| {
            let address = allowed.host.value.trim_end_matches("/32").parse();
            address.is_ok_and(|address: std::net::Ipv4Addr| address.is_private())
        };
        self.allowed.iter().any(is_private)
            || self.openings.iter().any(|opening| {
                matches!(opening.destination, Destination::LocalNetwork) && !opening.is_dns()
            })
    }

    /// Whether it is set up at every start.
    pub fn recurs(&self) -> bool {
        self.phases.iter().any(|phase| {
            matches!(
                phase,
                Phase::Entrypoint | Phase::Hook(Hook::PostStart | Hook::PostAttach)
            )
        })
    }
}

#[derive(Clone, Debug)]
pub struct Allowed {
    pub host: Text,
    /// All the address ranges that this host publishes, rather than its own addresses.
    pub ranges: bool,
    /// Every name below the host too.
    pub subdomains: bool,
}

#[derive(Clone, Debug)]
pub struct Opening {
    pub destination: Destination,
    /// Empty for every port.
    pub ports: Vec<String>,
    pub protocol: Option<String>,
    pub span: Span,
}

impl Opening {
    /// Whether it carries TCP or UDP to any address.
    pub fn is_tunnel(&self) -> bool {
        matches!(self.destination, Destination::Any)
            && !self
                .protocol
                .as_ref()
                .is_some_and(|name| name.contains("icmp"))
    }

    pub fn is_dns(&self) -> bool {
        !self.ports.is_empty()
            && self
                .ports
                .iter()
                .all(|port| port == "53" || port == "domain")
    }
}

/// A way for the script to end with the firewall still open.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub span: Span,
    pub flushed_at: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// A network call can abort it.
    Aborts,
    /// A command that needs no network can abort it, after it has removed the old rules.
    Stumbles,
    /// A condition skips the closing, and the script still succeeds.
    Skips,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub path: String,
    pub span: Span,
    pub named_at: Span,
    pub executed: bool,
    /// Its place in the trace.
    pub index: usize,
}

#[derive(Clone, Debug, Default)]
pub enum Destination {
    #[default]
    Any,
    /// The container's own subnet or gateway, or a private range.
    LocalNetwork,
    Set(String),
    Hosts(Value),
    /// Anywhere, but only for another user, who is likely to be a proxy.
    ForOneUser(String),
    /// Decided by a match that is not understood.
    Unread,
}

#[derive(Clone, Debug)]
pub struct Lever {
    /// The variable that the caller sets, or `None` for the script's argument.
    pub variable: Option<String>,
    /// The sudoers line that lets it through.
    pub allowed_at: Span,
    /// The rule that then accepts everything, or `None` if the value joins the allowlist.
    pub opens_at: Option<Span>,
}

#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// The call that is skipped, or the script's own test.
    pub span: Span,
    /// The variable's value, if the project gives one.
    pub set_at: Option<Span>,
    /// Its caller would go on if the script failed.
    pub is_unchecked: bool,
}
