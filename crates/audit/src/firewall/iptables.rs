//! The filter table of iptables, as far as it decides what may leave.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::shell::{Origin, Value, option};
use crate::source::Span;

#[derive(Clone, Debug)]
pub enum Destination {
    Any,
    /// The container's own subnet or gateway, or a private range.
    LocalNetwork,
    Set(String),
    Hosts(Value),
    /// Anywhere, but only for one user, who is likely to be a proxy.
    ForOneUser,
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Accept,
    Refuse,
    Return,
    Chain(String),
}

#[derive(Debug)]
pub struct Rule {
    target: Target,
    pub destination: Destination,
    pub ports: Vec<String>,
    pub protocol: Option<String>,
    /// Limited to loopback, replies or the like, so it opens nothing new.
    restricted: bool,
    pub span: Span,
}

impl Rule {
    fn matches_everything(&self) -> bool {
        matches!(self.destination, Destination::Any)
            && self.ports.is_empty()
            && self.protocol.is_none()
            && !self.restricted
    }
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Whether the OUTPUT policy refuses, and where it was set.
    policy: Option<(bool, Span)>,
    chains: BTreeMap<String, Vec<Rc<Rule>>>,
    pub flushed_at: Option<Span>,
}

/// What happens to a packet that no specific rule matches.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub closed: bool,
    pub span: Option<Span>,
}

impl Table {
    pub fn size(&self) -> usize {
        self.chains.values().map(|rules| 1 + rules.len()).sum()
    }

    /// Applies one `iptables` command line. Returns whether it changed the filter table.
    pub fn apply(&mut self, arguments: &[Value], span: Span) -> bool {
        if option(arguments, &["-t", "--table"]).is_some_and(|table| table.text != "filter") {
            return false;
        }
        let is_command = |word: &Value| {
            matches!(
                word.text.as_str(),
                "-A" | "--append"
                    | "-I"
                    | "--insert"
                    | "-D"
                    | "--delete"
                    | "-P"
                    | "--policy"
                    | "-F"
                    | "--flush"
            )
        };
        let mut words = arguments
            .iter()
            .skip_while(|word| !is_command(word))
            .map(|word| word.text.as_str());
        match (
            words.next(),
            words.next().filter(|chain| !chain.starts_with('-')),
        ) {
            (Some("-P" | "--policy"), Some("OUTPUT")) => {
                self.policy = Some((words.next().is_some_and(|policy| policy != "ACCEPT"), span))
            }
            (Some("-F" | "--flush"), chain) => {
                self.chains
                    .retain(|name, _| chain.is_some_and(|chain| chain != name));
                self.flushed_at = self.flushed_at.or(Some(span));
            }
            (Some(command), Some(chain)) => {
                let Some(rule) = rule(arguments, span) else {
                    return true;
                };
                let rules = self.chains.entry(chain.to_owned()).or_default();
                match command {
                    "-A" | "--append" => rules.push(Rc::new(rule)),
                    "-I" | "--insert" => {
                        let position = words
                            .next()
                            .and_then(|number| number.parse::<usize>().ok())
                            .unwrap_or(1);
                        rules.insert(position.saturating_sub(1).min(rules.len()), Rc::new(rule));
                    }
                    _ => rules.retain(|other| {
                        !(other.target == rule.target
                            && other.ports == rule.ports
                            && other.restricted == rule.restricted
                            && std::mem::discriminant(&other.destination)
                                == std::mem::discriminant(&rule.destination))
                    }),
                }
            }
            _ => return false,
        }
        true
    }

    /// Applies the text that `iptables-restore` reads.
    pub fn restore(&mut self, input: &Value, locate: impl Fn(&str) -> Span) {
        let mut in_filter = false;
        for line in input.text.lines().map(str::trim) {
            if let Some(table) = line.strip_prefix('*') {
                in_filter = table == "filter";
            } else if in_filter {
                let span = locate(line);
                let words = line
                    .strip_prefix(':')
                    .map_or(line.to_owned(), |policy| format!("-P {policy}"));
                self.apply(
                    &words
                        .split_whitespace()
                        .map(|word| Value {
                            span,
                            ..input.with_text(word)
                        })
                        .collect::<Vec<_>>(),
                    span,
                );
            }
        }
    }

    /// Takes in the rules that only the other side of a fork added.
    pub fn absorb(&mut self, other: &Self) {
        self.flushed_at = self.flushed_at.or(other.flushed_at);
        for (name, theirs) in &other.chains {
            let own = self.chains.entry(name.clone()).or_default();
            let known: std::collections::HashSet<_> = own.iter().map(Rc::as_ptr).collect();
            let end = own
                .iter()
                .position(|rule| rule.matches_everything() && rule.target == Target::Refuse)
                .unwrap_or(own.len());
            own.splice(
                end..end,
                theirs
                    .iter()
                    .filter(|rule| !known.contains(&Rc::as_ptr(rule)) && !rule.matches_everything())
                    .cloned(),
            );
        }
    }

    /// Walks OUTPUT in order. The accepting rules that a packet can reach go to `accept`.
    pub fn verdict(&self, accept: &mut dyn FnMut(&Rule)) -> Verdict {
        let by_policy = Verdict {
            closed: self.policy.is_some_and(|(closed, _)| closed),
            span: self.policy.map(|(_, span)| span),
        };
        match self.walk("OUTPUT", &mut Vec::new(), accept) {
            Some(by_rule) if by_rule.closed != by_policy.closed || by_policy.span.is_none() => {
                by_rule
            }
            _ => by_policy,
        }
    }

    fn walk<'a>(
        &'a self,
        chain: &'a str,
        visited: &mut Vec<&'a str>,
        accept: &mut dyn FnMut(&Rule),
    ) -> Option<Verdict> {
        if visited.contains(&chain) || visited.len() > crate::limits::NESTING {
            return None;
        }
        visited.push(chain);
        for rule in self.chains.get(chain)? {
            match (&rule.target, rule.matches_everything()) {
                (Target::Return, true) => return None,
                (Target::Chain(next), true) => {
                    if let Some(verdict) = self.walk(next, visited, accept) {
                        return Some(verdict);
                    }
                }
                (target, true) => {
                    return Some(Verdict {
                        closed: *target == Target::Refuse,
                        span: Some(rule.span),
                    });
                }
                (Target::Accept | Target::Return, false) if !rule.restricted => accept(rule),
                _ => {}
            }
        }
        None
    }
}

fn rule(arguments: &[Value], span: Span) -> Option<Rule> {
    let value = |names: &[&str]| option(arguments, names);
    let text = |names: &[&str]| value(names).map(|value| value.text);
    let target = match text(&["-j", "--jump", "-g", "--goto"])?.as_str() {
        "ACCEPT" => Target::Accept,
        "DROP" | "REJECT" => Target::Refuse,
        "RETURN" => Target::Return,
        "LOG" | "NFLOG" => return None,
        chain => Target::Chain(chain.to_owned()),
    };
    let negated = arguments.iter().any(|word| word.text == "!");
    // "Refuse all but X" closes the firewall just as "accept X, refuse the rest" does.
    if negated && target == Target::Refuse && text(&["-p", "--protocol"]).is_none() {
        return Some(Rule {
            target,
            destination: Destination::Any,
            ports: Vec::new(),
            protocol: None,
            restricted: false,
            span,
        });
    }
    let destination = match (
        text(&["--match-set"]),
        value(&["-d", "--destination", "--dst"]),
    ) {
        (Some(set), _) => Destination::Set(set),
        (None, Some(address)) if !negated => destination(address),
        _ if !negated && text(&["--uid-owner", "--gid-owner"]).is_some() => Destination::ForOneUser,
        _ => Destination::Any,
    };
    let only_replies =
        text(&["--state", "--ctstate"]).is_some_and(|states| !states.contains("NEW"));
    let on_loopback = text(&["-o", "--out-interface"]).is_some_and(|interface| interface == "lo");
    let narrowed = text(&["--sport", "--mark", "--dst-type"]).is_some();
    let ports = text(&[
        "--dport",
        "--dports",
        "--destination-port",
        "--destination-ports",
    ]);
    Some(Rule {
        target,
        destination,
        ports: ports
            .iter()
            .flat_map(|ports| ports.split(','))
            .map(str::to_owned)
            .collect(),
        protocol: text(&["-p", "--protocol"]).filter(|protocol| protocol != "all"),
        restricted: only_replies || (on_loopback || narrowed) && !negated,
        span,
    })
}

pub fn destination(address: Value) -> Destination {
    let (network, bits) = address
        .text
        .split_once('/')
        .unwrap_or((&address.text, "32"));
    let is_private = network
        .parse::<std::net::Ipv4Addr>()
        .is_ok_and(|network| network.is_private())
        && bits != "32";
    if bits == "0" {
        Destination::Any
    } else if is_private
        || address
            .origins
            .iter()
            .any(|origin| matches!(**origin, Origin::LocalNetwork))
    {
        Destination::LocalNetwork
    } else {
        Destination::Hosts(address)
    }
}
