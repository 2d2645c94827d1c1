//! Plays a trace's firewall commands in order, down both sides of every fork.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::allowlist::Allowlist;
use super::iptables::Table;
use super::nftables::{self, Ruleset};
use super::traffic::Traffic;
use crate::catalog::commands::{changes_firewall, names_firewall};
use crate::limits;
use crate::syntax::nft::{self, Action};

use crate::loader::Loader;
use crate::model::{
    Container, Destination, Event, Failure, FailureKind, FileSystem, Firewall, Input, Invocation,
    Machine, Mode, Phase, Value, option,
};
use crate::source::{Span, UNKNOWN};

/// The state along one path through the scripts.
#[derive(Clone, Default)]
struct Path {
    v4: Rc<Table>,
    v6: Rc<Table>,
    closed: bool,
    /// A trap closes the firewall if the script ends early.
    guarded: bool,
    /// `Some(success)` once the innermost script has exited.
    exited: Option<bool>,
}

/// A script or subshell that is under way.
#[derive(Default)]
struct Frame {
    guarded_outside: bool,
    /// Its early ends so far with the firewall open. They count if it goes on to close it.
    failures: Vec<Failure>,
    used_network: bool,
    inputs: Vec<Input>,
    sets_rules: bool,
    /// Whether it is a script of its own, rather than a subshell of one.
    is_script: bool,
}

struct Fork {
    /// The side that is not being played.
    other: Path,
    condition: Span,
    /// Skipping the set-up because it is already done leaves nothing open.
    is_recheck: bool,
}

struct Replay<'a> {
    loader: &'a mut Loader,
    /// Who works in the container, if anyone does.
    user: Option<&'a str>,
    firewall: Firewall,
    path: Path,
    forks: Vec<Fork>,
    /// The latest command looked for a rule that is already set.
    rechecking: bool,
    frames: Vec<Frame>,
    sets: BTreeMap<String, Vec<(Value, Span)>>,
    ruleset: Ruleset,
    /// The ports that go to a transparent proxy.
    redirected: Vec<String>,
    first_rule: Option<Span>,
    /// The place in the trace of the last command that touches the rules.
    last_rule: usize,
    not_understood: Option<Span>,
    /// The first command that opens the closed firewall.
    reopened: Option<Span>,
    /// A script that sets rules may have ended early, as one does that finds them in place.
    may_skip: bool,
}

pub fn replay(loader: &mut Loader, machine: &Machine, container: &Container) -> Firewall {
    let events = &machine.trace.events;
    let is_rule = |event: &Event| matches!(event, Event::Run(run) if run.phase.is_live() && changes_firewall(&run.name));
    if !events.iter().any(is_rule) {
        return Firewall::default();
    }
    let mut replay = Replay::new(
        loader,
        container.is_workplace().then(|| container.user_name()),
    );
    replay.play(events);
    replay.finish(&machine.files)
}

/// Where the start's commands open the firewall if they are all run again.
pub fn reopening(loader: &mut Loader, container: &Container) -> Option<Span> {
    let mut replay = Replay::new(loader, Some(container.user_name()));
    replay.play(&container.machine.trace.events);
    (replay.reopened, replay.may_skip) = (None, false);
    replay.play(&container.machine.trace.events);
    replay.reopened
}

impl<'a> Replay<'a> {
    fn new(loader: &'a mut Loader, user: Option<&'a str>) -> Self {
        Self {
            loader,
            firewall: Firewall::default(),
            user,
            path: Path::default(),
            forks: Vec::new(),
            rechecking: false,
            frames: Vec::new(),
            sets: BTreeMap::new(),
            ruleset: Ruleset::default(),
            redirected: Vec::new(),
            first_rule: None,
            last_rule: 0,
            not_understood: None,
            reopened: None,
            may_skip: false,
        }
    }

    fn play(&mut self, events: &[Event]) {
        for (index, event) in events.iter().enumerate() {
            match event {
                _ if self.loader.exhausted() => return self.not_understood = self.first_rule,
                Event::Run(run) if run.phase.is_live() => self.run(run, index),
                Event::Enter => self.frames.push(Frame {
                    guarded_outside: self.path.guarded,
                    ..Frame::default()
                }),
                Event::Leave => self.leave(),
                Event::Fork(span) => self.forks.push(Fork {
                    other: self.path.clone(),
                    condition: *span,
                    is_recheck: std::mem::take(&mut self.rechecking),
                }),
                Event::Otherwise => self
                    .forks
                    .last_mut()
                    .into_iter()
                    .for_each(|fork| std::mem::swap(&mut fork.other, &mut self.path)),
                Event::Join => self.join(),
                Event::Resume => self.path.exited = None,
                Event::Exit { success, span } => {
                    let skips = *success && !self.forks.last().is_some_and(|fork| fork.is_recheck);
                    if skips
                        || !success && self.frames.last().is_some_and(|frame| frame.used_network)
                    {
                        self.may_end(
                            if *success {
                                FailureKind::Skips
                            } else {
                                FailureKind::Aborts
                            },
                            *span,
                        );
                    }
                    self.may_skip |= *success
                        && self.frames.last().is_some_and(|frame| {
                            frame.is_script
                                && frame
                                    .inputs
                                    .first()
                                    .is_some_and(|input| names_firewall(&input.path))
                        });
                    self.path.exited = Some(*success);
                }
                Event::Trap(handler) => {
                    let mut trial = Replay::new(self.loader, self.user);
                    trial.play(handler);
                    self.path.guarded = !trial.firewall.phases.is_empty();
                }
                Event::Open(opened) if opened.phase.is_live() => {
                    if let Some(frame) = self.frames.last_mut() {
                        frame.is_script |= opened.executed;
                        frame.inputs.push(Input {
                            path: opened.path.clone(),
                            span: opened.span,
                            named_at: opened.named_at,
                            executed: opened.executed,
                            index,
                        });
                    }
                }
                _ => {}
            }
        }
    }

    fn may_end(&mut self, kind: FailureKind, span: Span) {
        if !self.path.closed
            && !self.path.guarded
            && let Some(frame) = self.frames.last_mut()
        {
            frame.failures.push(Failure {
                kind,
                span,
                flushed_at: self.path.v4.flushed_at,
            });
        }
    }

    fn leave(&mut self) {
        let Some(mut frame) = self.frames.pop() else {
            return;
        };
        self.path.guarded = frame.guarded_outside;
        // A script that always fails is more likely to have been misread than to be in use.
        if self.path.exited.take() == Some(false) && frame.sets_rules && self.forks.is_empty() {
            self.not_understood = self.not_understood.or(self.first_rule);
        }
        if frame.sets_rules && (frame.is_script || self.frames.is_empty()) {
            self.firewall.inputs.append(&mut frame.inputs);
        } else if !frame.is_script
            && let Some(outer) = self.frames.last_mut()
        {
            outer.used_network |= frame.used_network;
            outer.sets_rules |= frame.sets_rules;
            outer.inputs.append(&mut frame.inputs);
            outer.failures.extend(
                frame
                    .failures
                    .into_iter()
                    .filter(|failure| failure.kind == FailureKind::Aborts),
            );
        }
    }

    fn join(&mut self) {
        let Some(Fork {
            mut other,
            condition,
            is_recheck,
        }) = self.forks.pop()
        else {
            return;
        };
        // The path that lives on matters, and of two that end, one that ends well.
        let rank = |path: &Path| path.exited.map_or(2, u8::from);
        if (rank(&other), other.closed) > (rank(&self.path), self.path.closed) {
            std::mem::swap(&mut other, &mut self.path);
        }
        if rank(&other) < rank(&self.path) {
            return;
        }
        if self.path.closed && !other.closed && other.exited.is_none() && !is_recheck {
            self.firewall.failures.push(Failure {
                kind: FailureKind::Skips,
                span: condition,
                flushed_at: None,
            });
        }
        self.path.guarded |= other.guarded;
        if !Rc::ptr_eq(&self.path.v6, &other.v6) && other.v6.verdict().closed {
            std::mem::swap(&mut self.path.v6, &mut other.v6);
        }
        for (own, theirs) in [
            (&mut self.path.v4, &other.v4),
            (&mut self.path.v6, &other.v6),
        ] {
            if !Rc::ptr_eq(own, theirs) {
                self.loader.spend((own.size() + theirs.size()) / 16);
                Rc::make_mut(own).absorb(theirs);
            }
        }
    }

    fn run(&mut self, run: &Invocation, index: usize) {
        self.rechecking = run.name == "grep"
            && run
                .words()
                .any(|word| word.contains("DROP") || word.contains("REJECT"))
            || run.name == "iptables" && run.has("-C");
        // A proxy that does not come up ends a script just as a failed download does.
        if run.uses_network()
            || matches!(
                run.name.as_str(),
                "squid" | "tinyproxy" | "dnsmasq" | "ss" | "nc"
            )
        {
            if run.fatal {
                self.may_end(FailureKind::Aborts, run.span);
            }
            self.frames
                .last_mut()
                .into_iter()
                .for_each(|frame| frame.used_network = true);
        }
        let disables_ipv6 =
            |word: &str| word.replace(' ', "") == "net.ipv6.conf.all.disable_ipv6=1";
        self.firewall.covers_ipv6 |= run.name == "sysctl" && run.words().any(disables_ipv6);
        if !changes_firewall(&run.name) {
            return;
        }
        self.last_rule = index;
        let changed = match run.name.as_str() {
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
        };
        if !changed {
            return;
        }
        self.first_rule = self.first_rule.or(Some(run.span));
        self.frames
            .last_mut()
            .into_iter()
            .for_each(|frame| frame.sets_rules = true);
        self.loader.spend(self.path.v4.size() / 64);
        let was_closed = std::mem::replace(&mut self.path.closed, false);
        self.path.closed = self.path.v4.verdict().closed;
        let confirms = self.path.closed && self.firewall.phases.last() != Some(&run.phase);
        if was_closed
            && !self.path.closed
            && !self.may_skip
            && !self.forks.iter().any(|fork| fork.is_recheck)
        {
            self.reopened = self.reopened.or(Some(run.span));
        }
        if self.path.closed && !was_closed {
            self.closed(run, index);
        }
        if confirms {
            self.firewall.phases.push(run.phase);
        }
    }

    fn closed(&mut self, run: &Invocation, index: usize) {
        if self.firewall.phases.is_empty() {
            self.firewall.closed_after = index;
        }
        self.firewall.shrugged = self.firewall.shrugged.or(run.shrugged);
        self.firewall.unprivileged = (!run.as_root).then_some(run.span);
        for frame in self.frames.iter_mut().rev() {
            self.firewall.failures.append(&mut frame.failures);
            if frame.is_script {
                break;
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
            if action.into_iter().chain(&chain).any(is_unknown) {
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

    fn finish(mut self, files: &FileSystem) -> Firewall {
        // What an entrypoint reads after its last rule decides nothing.
        self.firewall
            .inputs
            .retain(|input| input.index < self.last_rule);
        let verdict = self.path.v4.verdict();
        self.firewall.covers_ipv6 |= self.path.v6.verdict().closed;
        if let Some(span) = self.not_understood.filter(|_| !verdict.closed) {
            self.loader
                .gap(2, span, "these firewall rules were not understood");
            return Firewall {
                mode: Mode::NotAnalysed,
                ..Firewall::default()
            };
        }
        if !verdict.closed {
            let mode = if self.first_rule.is_some() {
                Mode::Permissive
            } else {
                Mode::None
            };
            return Firewall {
                mode,
                decided_at: verdict.span.or(self.first_rule),
                redirect: self.firewall.redirect,
                ..Firewall::default()
            };
        }
        (self.firewall.mode, self.firewall.decided_at) = (Mode::Strict, verdict.span);
        // An entrypoint that fails takes its container with it.
        if self.firewall.phases == [Phase::Entrypoint] && self.firewall.shrugged.is_none() {
            self.firewall
                .failures
                .retain(|failure| failure.kind != FailureKind::Aborts);
        }
        let mut accepted = self.path.v4.accepted();
        if self.path.v6.verdict().closed {
            // IPv6 does not work without ICMP, and its allowlist is the same hosts again.
            let is_hole = |(traffic, _): &(Traffic, Span)| {
                matches!(traffic.destination, Destination::Any)
                    && !traffic
                        .protocol
                        .as_ref()
                        .is_some_and(|name| name.contains("icmp"))
            };
            accepted.extend(self.path.v6.accepted().into_iter().filter(is_hole));
        }
        self.loader.spend(accepted.len());
        let allowlist = Allowlist {
            loader: self.loader,
            firewall: self.firewall,
            sets: self.sets,
        };
        allowlist.fill(accepted, &self.redirected, files)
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
