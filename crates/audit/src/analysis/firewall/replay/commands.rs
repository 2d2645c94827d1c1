//! What one command does to the tables and the address sets.

use std::rc::Rc;

use super::state::Replay;
use crate::analysis::firewall::nftables;
use crate::limits;
use crate::model::{Invocation, Value, option};
use crate::source::{Span, UNKNOWN};
use crate::syntax::nft::{self, Action};

impl Replay<'_> {
    /// Returns whether a table changed.
    pub(super) fn change(&mut self, run: &Invocation) -> bool {
        match run.name.as_str() {
            "ipset" => self.add_to_set(run),
            name if name.starts_with("ip") => {
                self.note_redirect(&run.arguments, run.span);
                self.change_table(run)
            }
            "nft" => self.change_ruleset(run),
            name => {
                let words: Vec<_> = run.operands().map(|word| word.text.as_str()).collect();
                let commands = nftables::from_ufw(&words).filter(|_| name == "ufw");
                self.not_understood = self
                    .not_understood
                    .or(commands.is_none().then_some(run.span));
                self.apply(
                    commands.unwrap_or_default(),
                    &Value::joined(&run.arguments, " ", run.span),
                )
            }
        }
    }

    fn add_to_set(&mut self, run: &Invocation) -> bool {
        let operands: Vec<_> = run
            .arguments
            .iter()
            .filter(|word| !word.text.starts_with('-') || word.text == "-A")
            .collect();
        match operands.as_slice() {
            [verb, set, member, ..] if matches!(verb.text.as_str(), "add" | "-A") => self
                .sets
                .entry(set.text.clone())
                .or_default()
                .push(((*member).clone(), run.span)),
            [verb, one, other] if verb.text == "swap" => {
                let (first, second) = (self.sets.remove(&one.text), self.sets.remove(&other.text));
                self.sets
                    .extend(first.map(|members| (other.text.clone(), members)));
                self.sets
                    .extend(second.map(|members| (one.text.clone(), members)));
            }
            [verb, ..] if verb.text == "restore" => self.loader.gap(
                2,
                run.span,
                "the addresses that `ipset restore` reads were not followed",
            ),
            _ => {}
        }
        false
    }

    fn note_redirect(&mut self, words: &[Value], span: Span) {
        let is_redirect = option(words, &["-j"])
            .is_some_and(|target| matches!(target.text.as_str(), "REDIRECT" | "DNAT"));
        if is_redirect
            && words
                .iter()
                .all(|word| word.text != "PREROUTING" && word.text != "-d")
        {
            let ports = option(words, &["--dport", "--dports"])
                .unwrap_or_default()
                .text;
            self.firewall.redirect = self.firewall.redirect.or((ports != "53").then_some(span));
            self.redirected.extend(
                ports
                    .split(',')
                    .take(limits::FIREWALL_PORTS)
                    .map(str::to_owned),
            );
            self.redirected.truncate(limits::FIREWALL_PORTS);
        }
    }

    fn change_ruleset(&mut self, run: &Invocation) -> bool {
        if run.has("-c") || run.has("--check") {
            return false;
        }
        let code = match run.has("-f") || run.has("--file") {
            true => Value::joined(&run.input, "", run.span),
            false => Value::joined(
                run.arguments
                    .iter()
                    .skip_while(|word| word.text.starts_with('-')),
                " ",
                run.span,
            ),
        };
        self.loader
            .spend(code.text.len() / 64 * code.text.lines().count() / 256);
        let mut changed = false;
        for statement in nft::parse(&code.text) {
            if self.loader.exhausted() {
                break;
            }
            let source = Value {
                span: self.loader.sources.narrow(code.span, statement.written),
                ..code.with_text("")
            };
            match &statement.action {
                Action::Unread => {
                    self.not_understood = self.not_understood.or(Some(source.span));
                    self.loader
                        .gap(2, source.span, "this nftables statement was not understood");
                }
                Action::Elements { set, members } => {
                    let members = members
                        .iter()
                        .map(|member| (word_of(&source, member), source.span));
                    self.sets
                        .entry((*set).to_owned())
                        .or_default()
                        .extend(members);
                }
                _ => {}
            }
            let commands = self.ruleset.translate(&statement.action);
            changed |= self.apply(commands, &source);
        }
        changed
    }

    fn apply(&mut self, commands: Vec<nftables::Command>, source: &Value) -> bool {
        let mut changed = false;
        for command in commands {
            self.loader.spend(command.words.len() + source.weight());
            if self.loader.exhausted() {
                break;
            }
            let words: Vec<_> = command
                .words
                .iter()
                .map(|word| word_of(source, word))
                .collect();
            self.note_redirect(&words, source.span);
            for (table, applies) in [
                (&mut self.path.v4, command.v4),
                (&mut self.path.v6, command.v6),
            ] {
                changed |= applies && Rc::make_mut(table).apply(&words, source.span, self.user);
            }
        }
        changed
    }

    fn change_table(&mut self, run: &Invocation) -> bool {
        let table = Rc::make_mut(if run.name.starts_with("ip6") {
            &mut self.path.v6
        } else {
            &mut self.path.v4
        });
        if !run.name.ends_with("-restore") {
            let is_unknown = |word: &Value| word.text.starts_with(UNKNOWN);
            let action = run.arguments.iter().find(|word| word.text != "-w");
            let chain = run.option(&["-A", "-I", "-P"]);
            let policy = run
                .arguments
                .last()
                .filter(|_| run.has("-P") && run.has("OUTPUT"));
            if action
                .into_iter()
                .chain(&chain)
                .chain(policy)
                .any(is_unknown)
            {
                self.loader.gap(
                    2,
                    run.span,
                    "what this firewall command does is only known at run time",
                );
            }
            return table.apply(&run.arguments, run.span, self.user);
        }
        let input = Value::joined(&run.input, "", run.span);
        if !input.text.contains("*filter") {
            if self.path.closed && input.is_from_unread_file() {
                self.loader
                    .gap(2, run.span, "the rules that this restores were not read");
            }
            self.not_understood = self
                .not_understood
                .or(Some(run.span).filter(|_| !input.text.contains("*nat")));
            return false;
        }
        self.loader
            .spend(input.text.len() / 64 * input.text.lines().count() / 256);
        if !run.has("-n") && !run.has("--noflush") {
            table.clear();
        }
        table.restore(&input, self.user, |line| {
            self.loader.sources.narrow(input.span, line)
        });
        true
    }
}

/// A word of `source`, which keeps its origins only if it is not known.
fn word_of(source: &Value, word: &str) -> Value {
    if word.contains(UNKNOWN) {
        source.with_text(word)
    } else {
        Value::known(word, source.span)
    }
}
