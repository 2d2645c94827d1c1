//! nftables rulesets, flattened into the commands that `nft` takes one at a time.

use std::collections::HashMap;

use crate::limits;
use crate::source::range_in;

/// One word, or the members of a `{ ... }` list.
pub type Item<'a> = Vec<&'a str>;

#[derive(Debug, PartialEq)]
pub enum Action<'a> {
    /// A statement in a chain: its hook, its policy or a rule.
    InChain {
        family: &'a str,
        chain: &'a str,
        first: bool,
        items: Vec<Item<'a>>,
    },
    Elements {
        set: &'a str,
        members: Item<'a>,
    },
    FlushChain {
        family: &'a str,
        chain: &'a str,
    },
    /// Of the ruleset or of a table.
    FlushAll,
    Unread,
}

pub struct Statement<'a> {
    pub action: Action<'a>,
    /// The first of its lines.
    pub written: &'a str,
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches([' ', '\t', ',']);
            let length = match rest.chars().next()? {
                '#' => rest.find('\n').unwrap_or(rest.len()),
                '\\' if rest.starts_with("\\\n") => 2,
                '"' => rest
                    .get(1..)?
                    .find(['"', '\n'])
                    .map_or(rest.len(), |at| at + 2),
                '{' | '}' | ';' | '\n' => 1,
                _ => rest.find(|c| " \t\n{};".contains(c)).unwrap_or(rest.len()),
            };
            let token;
            (token, rest) = rest.split_at_checked(length)?;
            if !token.starts_with('#') && token != "\\\n" {
                return Some(token);
            }
        }
    })
}

fn members(token: &str) -> impl Iterator<Item = &str> {
    token
        .split(',')
        .map(|member| member.trim_matches('"'))
        .filter(|member| !member.trim().is_empty())
}

#[derive(Default)]
struct Parser<'a> {
    /// The open blocks, each as its kind, family and name.
    blocks: Vec<(&'a str, &'a str, &'a str)>,
    defined: HashMap<&'a str, Item<'a>>,
    /// The members that variables have added, which is limited.
    copied: usize,
}

pub fn parse(text: &str) -> Vec<Statement<'_>> {
    let (mut parser, mut statements) = (Parser::default(), Vec::new());
    let (mut items, mut start) = (Vec::new(), None);
    let mut tokens = tokens(text).chain([";"]);
    while let Some(token) = tokens.next() {
        let block = if token == "{" {
            parser.block(&items)
        } else {
            None
        };
        if !matches!(token, ";" | "\n" | "}") && block.is_none() {
            start = start.or(Some(range_in(text, token).start));
            let listed: Vec<_> = match token {
                "{" => tokens.by_ref().take_while(|token| *token != "}").collect(),
                _ => vec![token],
            };
            items.push(
                listed
                    .into_iter()
                    .flat_map(members)
                    .flat_map(|member| parser.resolve(member))
                    .collect(),
            );
            continue;
        }
        let line = start.take().and_then(|start| text.get(start..));
        let written = line.map_or("", |line| {
            line.get(..line.floor_char_boundary(256))
                .unwrap_or("")
                .lines()
                .next()
                .unwrap_or("")
                .trim_end()
        });
        let items = std::mem::take(&mut items);
        let is_past_limit =
            parser.blocks.len() > limits::NESTING || parser.copied > limits::FIREWALL_OPENINGS;
        let action = if is_past_limit {
            Some(Action::Unread)
        } else if block.is_none() {
            parser.statement(items)
        } else {
            None
        };
        statements.extend(action.map(|action| Statement { action, written }));
        if is_past_limit {
            break;
        }
        parser.blocks.extend(block);
        if token == "}" {
            parser.blocks.pop();
        }
    }
    statements
}

fn words<'a>(items: &[Item<'a>]) -> Vec<&'a str> {
    items
        .iter()
        .take(8)
        .map(|item| item.first().copied().unwrap_or(""))
        .collect()
}

/// Takes the family off the front of `table name ...`, where it may be left out.
fn family<'a, 'b>(words: &'b [&'a str]) -> (&'a str, &'b [&'a str]) {
    match words {
        [
            family @ ("ip" | "ip6" | "inet" | "bridge" | "arp" | "netdev"),
            rest @ ..,
        ] => (family, rest),
        _ => ("ip", words),
    }
}

impl<'a> Parser<'a> {
    fn resolve(&mut self, member: &'a str) -> Item<'a> {
        let defined = member
            .strip_prefix('$')
            .and_then(|name| self.defined.get(name));
        match defined.filter(|_| self.copied <= limits::FIREWALL_OPENINGS) {
            Some(members) => {
                self.copied += members.len();
                members.clone()
            }
            None => vec![member],
        }
    }

    /// The block that a `{` after these items opens, unless it starts a list.
    fn block(&self, items: &[Item<'a>]) -> Option<(&'a str, &'a str, &'a str)> {
        let words = words(items);
        let words = words
            .strip_prefix(&["add"])
            .or(words.strip_prefix(&["create"]))
            .unwrap_or(&words);
        let (kind, rest) = words.split_first()?;
        let is_block = matches!(*kind, "table" | "chain" | "set" | "map" | "flowtable");
        let family = self
            .blocks
            .first()
            .map_or(family(rest).0, |(_, family, _)| family);
        is_block.then_some((kind, family, rest.last()?))
    }

    fn statement(&mut self, mut items: Vec<Item<'a>>) -> Option<Action<'a>> {
        let words = words(&items);
        Some(match (self.blocks.last(), words.as_slice()) {
            (_, []) => return None,
            (_, ["define", name, ..]) => {
                self.defined.insert(name, items.pop()?);
                return None;
            }
            (_, ["include", ..]) => Action::Unread,
            (Some(("chain", family, chain)), _) => Action::InChain {
                family,
                chain,
                first: false,
                items,
            },
            (Some(("set", _, set)), ["elements", ..]) => Action::Elements {
                set,
                members: items.pop()?,
            },
            (Some(_), _) => return None,
            (None, [verb @ ("add" | "insert"), "rule", rest @ ..]) => {
                let (family, rest) = family(rest);
                let items = items.split_off((words.len() - rest.len() + 2).min(items.len()));
                Action::InChain {
                    family,
                    chain: rest.get(1)?,
                    first: *verb == "insert",
                    items,
                }
            }
            (None, ["add", "element", rest @ ..]) => Action::Elements {
                set: family(rest).1.get(1)?,
                members: items.pop()?,
            },
            (None, ["flush", "chain", rest @ ..]) => Action::FlushChain {
                family: family(rest).0,
                chain: rest.last()?,
            },
            (None, ["flush", "ruleset"] | ["flush" | "delete" | "destroy", "table", ..]) => {
                Action::FlushAll
            }
            (
                None,
                ["list" | "table" | "describe", ..]
                | ["add" | "create" | "flush", "table" | "chain" | "set", ..],
            ) => return None,
            (None, _) => Action::Unread,
        })
    }
}
