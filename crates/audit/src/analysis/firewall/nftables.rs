//! nftables and ufw rules, as the iptables commands that would do the same.

use std::collections::HashMap;

use crate::syntax::nft::{Action, Item};

/// One command's words, for one address family or both.
pub struct Command {
    pub v4: bool,
    pub v6: bool,
    pub words: Vec<String>,
}

#[derive(Default)]
pub struct Ruleset {
    /// The hook and type of each chain that has one.
    hooks: HashMap<String, (String, String)>,
    /// The members of the sets that hold ports.
    ports: HashMap<String, Vec<String>>,
}

fn command(family: &str, words: &[&str]) -> Command {
    Command {
        v4: matches!(family, "ip" | "inet"),
        v6: matches!(family, "ip6" | "inet"),
        words: words.iter().map(|word| (*word).to_owned()).collect(),
    }
}

impl Ruleset {
    pub fn translate(&mut self, action: &Action<'_>) -> Vec<Command> {
        match action {
            Action::FlushAll => {
                self.hooks.clear();
                vec![
                    command("inet", &["-F"]),
                    command("inet", &["-P", "OUTPUT", "ACCEPT"]),
                ]
            }
            Action::FlushChain { family, chain } => {
                vec![command(family, &["-F", &self.chain(chain)])]
            }
            Action::Elements { set, members } => {
                let ports = members
                    .iter()
                    .filter(|member| member.parse::<u16>().is_ok());
                self.ports
                    .entry(format!("@{set}"))
                    .or_default()
                    .extend(ports.take(64).map(|port| (*port).to_owned()));
                Vec::new()
            }
            Action::InChain {
                family,
                chain,
                first,
                items,
            } => self.statement(family, chain, *first, items),
            Action::Unread => Vec::new(),
        }
    }

    fn chain(&self, name: &str) -> String {
        match self.hooks.get(name) {
            Some((hook, kind)) if hook == "output" && kind == "filter" => "OUTPUT".to_owned(),
            _ => format!("nft {name}"),
        }
    }

    fn statement(
        &mut self,
        family: &str,
        chain: &str,
        first: bool,
        items: &[Item<'_>],
    ) -> Vec<Command> {
        let word = |index: usize| {
            items
                .get(index)
                .and_then(|item| item.first())
                .copied()
                .unwrap_or("")
        };
        match word(0) {
            "type" => {
                self.hooks
                    .insert(chain.to_owned(), (word(3).to_owned(), word(1).to_owned()));
                Vec::new()
            }
            // A packet has to pass every chain on the hook, so one that accepts opens nothing.
            "policy"
                if word(1) == "drop"
                    || self
                        .hooks
                        .values()
                        .filter(|(hook, _)| hook == "output")
                        .count()
                        < 2 =>
            {
                vec![command(
                    family,
                    &["-P", &self.chain(chain), &word(1).to_uppercase()],
                )]
            }
            "policy" | "comment" => Vec::new(),
            _ => {
                let mut rule = command(
                    family,
                    &[if first { "-I" } else { "-A" }, &self.chain(chain)],
                );
                let addresses = self.matches(items, &mut rule);
                let with = |address: &&str| Command {
                    words: [rule.words.clone(), destination(address)].concat(),
                    ..rule
                };
                if addresses.is_empty() {
                    vec![rule]
                } else {
                    addresses.iter().map(with).collect()
                }
            }
        }
    }

    /// Adds a rule's options, and returns its destinations, which need a command each.
    fn matches<'a>(&self, items: &[Item<'a>], rule: &mut Command) -> Vec<&'a str> {
        let (mut items, mut addresses) = (items.iter().peekable(), Vec::new());
        let is = |item: &&Item<'_>, words: &[&str]| {
            item.first().is_some_and(|word| words.contains(word))
        };
        while let Some(word) = items.next().map(|item| item.first().copied().unwrap_or("")) {
            let mut add = |words: &[&str]| {
                rule.words
                    .extend(words.iter().map(|word| (*word).to_owned()))
            };
            let option = match word {
                "meta" | "ct" | "th" | "counter" | "log" | "limit" | "packets" | "bytes"
                | "over" => None,
                "ip" | "ip6" => {
                    (rule.v4, rule.v6) = (rule.v4 && word == "ip", rule.v6 && word == "ip6");
                    None
                }
                "tcp" | "udp" | "icmp" | "icmpv6" => {
                    add(&["-p", word]);
                    None
                }
                "accept" | "drop" | "reject" | "return" | "redirect" | "dnat" => {
                    add(&["-j", &word.to_uppercase()]);
                    break;
                }
                "jump" | "goto" => {
                    add(&[
                        "-j",
                        &self.chain(items.next().and_then(|item| item.first()).unwrap_or(&"")),
                    ]);
                    break;
                }
                "prefix" | "level" | "flags" | "group" | "rate" | "burst" | "comment" | "type" => {
                    Some("--comment")
                }
                "oif" | "oifname" => Some("-o"),
                "daddr" => Some("-d"),
                "saddr" => Some("-s"),
                "dport" => Some("--dports"),
                "sport" => Some("--sports"),
                "state" => Some("--ctstate"),
                "skuid" | "skgid" => Some("--uid-owner"),
                "l4proto" | "protocol" | "nexthdr" => Some("-p"),
                _ if word.parse::<u64>().is_ok() => None,
                _ => {
                    add(&["--unread"]);
                    None
                }
            };
            let Some(option) = option else { continue };
            let negation = items
                .next_if(|item| is(item, &["!=", "=="]))
                .filter(|item| is(item, &["!="]))
                .map(|_| "!");
            let mut members = items.next().cloned().unwrap_or_default();
            // `established, related` may be written with a space.
            while let Some(more) = items.next_if(|item| {
                option == "--ctstate" && is(item, &["established", "related", "new", "invalid"])
            }) {
                members.extend(more);
            }
            let values = match option {
                "-d" if negation.is_none() => {
                    addresses = members;
                    continue;
                }
                "-d" => members.iter().map(|address| destination(address)).collect(),
                "--uid-owner" => members
                    .iter()
                    .map(|user| vec![option.to_owned(), (*user).to_owned()])
                    .collect(),
                "--ctstate" => vec![vec![option.to_owned(), members.join(",").to_uppercase()]],
                _ => {
                    let listed = members.join(",");
                    let listed = self
                        .ports
                        .get(&listed)
                        .map_or(listed, |ports| ports.join(","));
                    vec![vec![
                        option.to_owned(),
                        if option.ends_with("ports") {
                            listed.replace('-', ":")
                        } else {
                            listed
                        },
                    ]]
                }
            };
            for value in values {
                rule.words
                    .extend(negation.map(str::to_owned).into_iter().chain(value));
            }
        }
        addresses
    }
}

fn destination(address: &str) -> Vec<String> {
    match address.strip_prefix('@') {
        Some(set) => vec!["--match-set".to_owned(), set.to_owned()],
        None => vec!["-d".to_owned(), address.to_owned()],
    }
}

/// `None` if the command is not understood. ufw's rules cover both families.
pub fn from_ufw(words: &[&str]) -> Option<Vec<Command>> {
    let after = |key: &str| {
        words
            .iter()
            .skip_while(|word| **word != key)
            .nth(1)
            .copied()
    };
    let target = |verb: &str| if verb == "allow" { "ACCEPT" } else { "DROP" };
    Some(match words {
        ["default", verb, "outgoing"] => vec![command("inet", &["-P", "OUTPUT", target(verb)])],
        ["disable" | "reset"] => vec![
            command("inet", &["-F"]),
            command("inet", &["-P", "OUTPUT", "ACCEPT"]),
        ],
        [verb @ ("allow" | "deny" | "reject"), "out", rest @ ..] => {
            let short = rest
                .first()
                .filter(|word| !matches!(**word, "to" | "on" | "from" | "proto"));
            let port = after("port").or(short.and_then(|word| word.split('/').next()));
            let options = [
                ("-d", after("to").filter(|to| *to != "any")),
                ("--dports", port),
                ("-o", after("on")),
            ];
            let options = options
                .into_iter()
                .filter_map(|(name, value)| Some([name, value?]))
                .flatten();
            vec![command(
                "inet",
                &["-A", "OUTPUT", "-j", target(verb)]
                    .into_iter()
                    .chain(options)
                    .collect::<Vec<_>>(),
            )]
        }
        [
            "default" | "allow" | "deny" | "reject" | "limit" | "enable" | "status" | "logging"
            | "reload",
            ..,
        ] => Vec::new(),
        _ => return None,
    })
}
