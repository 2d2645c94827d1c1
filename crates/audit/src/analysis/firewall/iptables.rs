//! The filter table of iptables, as far as it decides what may leave.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::traffic::Traffic;
use crate::limits;
use crate::model::{Destination, Value, option};
use crate::source::Span;
use crate::syntax::words::is_listed;

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Accept,
    Refuse,
    Return,
    /// Logs or counts, and decides nothing.
    Continue,
    Chain(String),
}

#[derive(Debug)]
struct Rule {
    target: Target,
    traffic: Traffic,
    /// What the rule's `!` options leave out.
    exceptions: Vec<Traffic>,
    /// The options as written, by which `-D` finds the rule.
    written: String,
    span: Span,
}

impl Rule {
    /// Many scripts close the firewall one protocol at a time.
    fn refuses_all_of(&self, protocol: &str) -> bool {
        let traffic = &self.traffic;
        self.target == Target::Refuse
            && traffic.protocol.as_deref() == Some(protocol)
            && matches!(traffic.destination, Destination::Any)
            && traffic.ports.is_empty()
            && !traffic.harmless
            && self.exceptions.is_empty()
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
    pub fn apply(&mut self, arguments: &[Value], span: Span, user: Option<&str>) -> bool {
        if option(arguments, &["-t", "--table"]).is_some_and(|table| table.text != "filter") {
            return false;
        }
        let is_command = |word: &Value| {
            is_listed(
                &word.text,
                "-A --append -I --insert -R --replace -D --delete -P --policy -F --flush",
            )
        };
        let command = arguments.iter().position(is_command);
        let rest = command
            .and_then(|at| arguments.get(at..))
            .unwrap_or_default();
        let mut words = rest.iter().map(|word| word.text.as_str());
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
                let position = words.next().and_then(|number| number.parse::<usize>().ok());
                let options = rest
                    .get(2 + usize::from(position.is_some())..)
                    .unwrap_or_default();
                let rule = Rc::new(rule(options, span, user));
                let rules = self.chains.entry(chain.to_owned()).or_default();
                let index = position.map(|position| position.saturating_sub(1));
                match command {
                    "-A" | "--append" => rules.push(rule),
                    "-I" | "--insert" => rules.insert(index.unwrap_or(0).min(rules.len()), rule),
                    "-R" | "--replace" => index
                        .and_then(|index| rules.get_mut(index))
                        .into_iter()
                        .for_each(|old| *old = rule.clone()),
                    _ => {
                        let same = || rules.iter().position(|other| other.written == rule.written);
                        if let Some(index) =
                            index.or_else(same).filter(|index| *index < rules.len())
                        {
                            rules.remove(index);
                        }
                    }
                }
            }
            _ => return false,
        }
        true
    }

    pub fn clear(&mut self) {
        self.chains.clear();
    }

    /// Applies the text that `iptables-restore` reads.
    pub fn restore(&mut self, input: &Value, user: Option<&str>, locate: impl Fn(&str) -> Span) {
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
                    user,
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
                .position(|rule| rule.traffic.is_everything() && rule.target == Target::Refuse)
                .unwrap_or(own.len());
            own.splice(
                end..end,
                theirs
                    .iter()
                    .filter(|rule| {
                        // A jump is often added only if `-C` does not find it.
                        let decides_all = rule.traffic.is_everything()
                            && !matches!(rule.target, Target::Chain(_));
                        !known.contains(&Rc::as_ptr(rule)) && !decides_all
                    })
                    .cloned(),
            );
        }
    }

    pub fn verdict(&self) -> Verdict {
        let by_policy = Verdict {
            closed: self.policy.is_some_and(|(closed, _)| closed),
            span: self.policy.map(|(_, span)| span),
        };
        match self.first_catch_all("OUTPUT", &mut Vec::new()) {
            Some(by_rule) if by_rule.closed != by_policy.closed || by_policy.span.is_none() => {
                by_rule
            }
            _ => by_policy,
        }
    }

    fn first_catch_all<'a>(
        &'a self,
        chain: &'a str,
        visited: &mut Vec<&'a str>,
    ) -> Option<Verdict> {
        if visited.contains(&chain) || visited.len() > limits::NESTING {
            return None;
        }
        visited.push(chain);
        let rules = self.chains.get(chain)?.iter();
        for rule in rules.filter(|rule| rule.traffic.is_everything() || rule.refuses_all_of("tcp"))
        {
            let verdict = match &rule.target {
                Target::Return => return None,
                Target::Continue => None,
                Target::Chain(next) => self.first_catch_all(next, visited),
                target => Some(Verdict {
                    closed: *target == Target::Refuse,
                    span: Some(rule.span),
                }),
            };
            if verdict.is_some() {
                return verdict;
            }
        }
        None
    }

    /// The traffic that gets out, each with the rule that lets it.
    pub fn accepted(&self) -> Vec<(Traffic, Span)> {
        let mut walk = Walk {
            table: self,
            accepted: Vec::new(),
            jumps: 0,
        };
        let is_decided = walk.chain("OUTPUT", &Traffic::default());
        // With TCP refused by name, UDP is still open unless something refuses that too.
        let rules = || self.chains.values().flatten();
        let is_closed = is_decided
            && rules().any(|rule| rule.traffic.is_everything() && rule.target == Target::Refuse)
            || !is_decided && self.policy.is_some_and(|(closed, _)| closed)
            || rules().any(|rule| rule.refuses_all_of("udp"));
        if let Some(rule) = rules()
            .find(|rule| rule.refuses_all_of("tcp"))
            .filter(|_| !is_closed)
        {
            walk.accepted.push((
                Traffic {
                    protocol: Some("udp".to_owned()),
                    ..Traffic::default()
                },
                rule.span,
            ));
        }
        walk.accepted.retain(|(traffic, _)| !traffic.harmless);
        walk.accepted
    }
}

struct Walk<'a> {
    table: &'a Table,
    accepted: Vec<(Traffic, Span)>,
    jumps: usize,
}

impl Walk<'_> {
    /// Sends `entering` down a chain, and returns whether all of it meets its fate there.
    fn chain(&mut self, name: &str, entering: &Traffic) -> bool {
        for rule in self.table.chains.get(name).into_iter().flatten() {
            let (traffic, takes_all) =
                (rule.traffic.within(entering), rule.traffic.is_everything());
            let decides = match &rule.target {
                Target::Continue => false,
                Target::Return if takes_all => return false,
                // What a chain hands back before its own refusal is what it means to allow.
                Target::Accept | Target::Return => {
                    self.accepted.push((traffic, rule.span));
                    true
                }
                Target::Refuse if takes_all => {
                    let spared = rule.exceptions.iter();
                    self.accepted
                        .extend(spared.map(|spared| (spared.within(entering), rule.span)));
                    true
                }
                Target::Refuse => false,
                Target::Chain(_)
                    if self.jumps >= limits::FIREWALL_JUMPS
                        || self.accepted.len() >= limits::FIREWALL_OPENINGS =>
                {
                    self.accepted.push((
                        Traffic {
                            destination: Destination::Unread,
                            ..Traffic::default()
                        },
                        rule.span,
                    ));
                    return true;
                }
                Target::Chain(next) => {
                    self.jumps += 1;
                    self.chain(next, &traffic)
                }
            };
            if decides && takes_all {
                return true;
            }
        }
        false
    }
}

fn rule(options: &[Value], span: Span, user: Option<&str>) -> Rule {
    let jump = option(options, &["-j", "--jump", "-g", "--goto"]);
    let target = match jump.as_ref().map(|jump| jump.text.as_str()) {
        Some("ACCEPT") => Target::Accept,
        Some("DROP" | "REJECT") => Target::Refuse,
        Some("RETURN") => Target::Return,
        Some("LOG" | "NFLOG" | "REDIRECT" | "DNAT") | None => Target::Continue,
        Some(chain) => Target::Chain(chain.to_owned()),
    };
    let (traffic, exceptions) = Traffic::selected_by(options, target == Target::Refuse, user);
    let written = Value::joined(options.iter().filter(|word| word.text != "-w"), " ", span).text;
    Rule {
        target,
        traffic,
        exceptions,
        written,
        span,
    }
}
